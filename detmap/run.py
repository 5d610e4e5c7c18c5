"""One run: what a command, or a call of a public function, holds while it lasts.

The run owns the threads, the pipes and zips that are open, the files that were read, the options
that were applied and the warnings. Code at any depth finds it with `current_run`. A result
remembers the run that made it, and its methods take that run up again.
"""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from inspect import signature
from typing import Any, NamedTuple, TypeVar

from detmap.keywords import LEFT_OUT, OPTIONS, flag_of
from detmap.native import use_threads
from detmap.utils import (
    DetmapWarning,
    InputError,
    InputWarning,
    did_you_mean,
    escape_controls,
    values_of,
    warn_caller,
)

Function = TypeVar("Function", bound=Callable[..., Any])
Value = TypeVar("Value")

_current: contextvars.ContextVar["Run | None"] = contextvars.ContextVar("run", default=None)


class Provenance(NamedTuple):
    """What a result remembers of the run that made it."""

    threads: int | None = None
    allow: Any = None
    inputs: frozenset[str] = frozenset()  # the files that were read, which no output may replace
    applied: Mapping[str, Any] = {}  # the options that changed what was scored


class Run:
    """A context in which detmap works. One that starts inside another shares that one's files.

    `threads`, `allow` and `strict` are the shared options of those names, and where they are None
    the enclosing run's apply. `aliases` gives, for an option that was filled from another, the one
    that messages are to name.
    """

    def __init__(
        self,
        threads: int | None = None,
        allow: Any = None,
        strict: bool | None = None,
        *,
        is_command: bool = False,
        aliases: Mapping[str, str] = {},
    ) -> None:
        self._outer = outer = _current.get()
        self._settings = threads, allow, strict
        self._exits = contextlib.ExitStack()
        self.applied: dict[str, Any] = {}
        self.warnings: dict[InputWarning, None] = {}  # of the calls that have ended inside
        self.is_command: bool = is_command or (outer is not None and outer.is_command)
        known: Mapping[str, str] = outer.aliases if outer else {}
        self.aliases: Mapping[str, str] = {
            **known,
            **{name: known.get(given, given) for name, given in aliases.items()},
        }
        self.threads: int | None = outer.threads if outer else None
        self.allow: list[str] = outer.allow if outer else []
        self.strict: bool = outer.strict if outer else False
        self.inputs: set[str] = outer.inputs if outer else set()
        self._earlier_inputs: frozenset[str] = outer._earlier_inputs if outer else frozenset()
        # The bytes of each pipe, so that it can be read again.
        self.streams: dict[str, bytes] = outer.streams if outer else {}
        # Each generator that was a source, and its items, by its id.
        self.iterators: dict[int, tuple[Any, list[Any]]] = outer.iterators if outer else {}
        self.archives: dict[str, Any] = outer.archives if outer else {}  # the open zips
        self.open_files: contextlib.ExitStack = outer.open_files if outer else self._exits

    @classmethod
    def after(cls, provenance: Provenance) -> "Run":
        """Make a run that continues the one which made a result."""
        run = cls(provenance.threads, provenance.allow)
        run.inherit(provenance)
        return run

    def __enter__(self) -> "Run":
        self.configure(*self._settings)
        _current.set(self)
        return self

    def __exit__(self, *_error: object) -> None:
        _current.set(self._outer)
        self._exits.close()

    def configure(self, threads: int | None, allow: Any, strict: bool | None) -> None:
        """Apply the three options that govern a run. None leaves one as it is."""
        self._exits.enter_context(use_threads(threads))
        self.threads = self.threads if threads is None else threads
        self.allow = self.allow if allow is None else values_of(allow)
        self.strict = self.strict if strict is None else strict

    def inherit(self, provenance: Provenance) -> None:
        """Take over the inputs and the applied options of an earlier result."""
        earlier = self._earlier_inputs
        self._earlier_inputs = earlier | provenance.inputs if earlier else provenance.inputs
        self.record(provenance.applied)

    def record(self, applied: Mapping[str, Any]) -> None:
        """Note the options that an evaluation applied, so that every output can state them."""
        left_out = [*self.applied.get(LEFT_OUT, ()), *applied.get(LEFT_OUT, ())]
        self.applied |= applied
        if left_out:
            self.applied[LEFT_OUT] = list(dict.fromkeys(left_out))

    def files_read(self) -> frozenset[str]:
        """Give the inputs so far, as paths that hold from any working folder."""
        if not self.inputs:
            return self._earlier_inputs
        folder = os.getcwd()
        return self._earlier_inputs.union(os.path.join(folder, path) for path in self.inputs)

    def screen(self, warnings: Iterable[InputWarning]) -> list[InputWarning]:
        """Give the warnings that `allow` leaves. Under `strict`, any of them is an error."""
        kept = [warning for warning in warnings if warning.code not in self.allow]
        if kept and self.strict:
            raise InputError("\n".join(f"[{code}] {message}" for code, message in kept))
        return kept

    def finish(self, result: Value) -> Value:
        """Screen a result's warnings and pass them on, and let it remember this run."""
        if getattr(result, "_provenance", False) is None:
            provenance = Provenance(self.threads, self.allow, self.files_read(), self.applied)
            object.__setattr__(result, "_provenance", provenance)  # most results are frozen
        # `Result.crops` returns nothing but its warnings.
        if warnings := result if isinstance(result, list) else getattr(result, "warnings", None):
            warnings[:] = self.screen(warnings)
            self.report(warnings)
        return result

    def report(self, warnings: Iterable[InputWarning]) -> None:
        """Leave warnings to the enclosing run, or else issue each once as a `DetmapWarning`."""
        distinct = dict.fromkeys(warnings)
        if self._outer is not None:
            self._outer.warnings |= distinct
            return
        for code, message in distinct:
            warn_caller(DetmapWarning(f"detmap [{code}]: {escape_controls(message)}", code))


def current_run() -> Run:
    """Give the run in progress. Outside one, as under the drop-in, that is a blank one."""
    return _current.get() or Run()


def note_input(path: str | os.PathLike[str]) -> None:
    """Record that a file is read, so that no output of the run replaces it."""
    if (run := _current.get()) is not None:
        run.inputs.add(os.fspath(path))


def streams_read() -> dict[str, bytes]:
    """Give the bytes of each pipe that the run has read, by its name."""
    return {} if (run := _current.get()) is None else run.streams


def option(keyword: str, value: Any = None) -> str:
    """Name an option in a message, as its reader would type it.

    On the command line that is `--dt-boxes xyxy`, and in Python `dt_boxes='xyxy'`. A switch takes
    the value True.
    """
    text = f"{value:g}" if isinstance(value, float) else repr(value)
    if (run := _current.get()) is not None:
        keyword = run.aliases.get(keyword, keyword)
    if run is None or not run.is_command:
        return f"{keyword}={'' if value is None else text}"
    if value is None or value is True:
        return flag_of(keyword)
    import shlex

    return f"{flag_of(keyword)} {shlex.quote(value) if isinstance(value, str) else text}"


def either_size_option() -> str:
    """Name the two options that give the images' sizes."""
    return f"{option('images')} or {option('image_sizes')}"


def public_method(method: Function) -> Function:
    """Make a method of a result continue the run that made that result."""
    known = set(signature(method).parameters)

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **given: Any) -> Any:
        require_known_keywords(method, given, known)
        if self._provenance is None:  # the run that makes it has yet to finish
            return method(self, *arguments, **given)
        with Run.after(self._provenance) as run:
            return run.finish(method(self, *arguments, **given))

    return call  # type: ignore[return-value]


def require_known_keywords(
    function: Callable[..., Any], given: Iterable[str], known: Collection[str]
) -> None:
    """Raise a `TypeError` that suggests the nearest keyword, which Python does only from 3.13."""
    if (name := next((each for each in given if each not in known), None)) is None:
        return
    title = function.__qualname__.removesuffix(".__init__")
    message = f"detmap.{title}() got an unexpected keyword argument {name!r}."
    if name in OPTIONS:
        raise TypeError(f"{message} That option of detmap.evaluate does not apply here.")
    raise TypeError(message + did_you_mean(name, known))
