"""What every public function does on the way in and out."""

import contextlib
import contextvars
import functools
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from inspect import Parameter, signature
from typing import Any, TypeVar

from detmap.data.options import Options, plain_ids, values_of
from detmap.display import escape_controls
from detmap.keywords import (
    LEFT_OUT,
    OLD_NAMES,
    OPTIONS,
    RECORDED,
    IouType,
    ProtocolName,
    choices_of,
    flag_of,
)
from detmap.parsing import is_stream, read_utf8, remember_streams
from detmap.utils import DetmapWarning, InputError, InputWarning, warn_caller
from detmap.utils.output import guard_inputs

# ---- Options that stand in files, and the record of those applied --------------------------------

MAPPINGS = ("names", "dt_names", "class_map")
LISTS = ("only_images", "only_classes")


def expand_values(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords, with the lines of the file in place of each `@list.txt`.

    A mapping may be written in place as JSON, so that a warning can give the very option to use.
    """
    expanded = dict(keywords)
    for name in LISTS:
        text = keywords.get(name)
        path = text[1:] if isinstance(text, str) and text.startswith("@") else ""
        # The name of an image or a class may itself begin with @.
        if os.path.exists(path) or path.endswith(".txt") or is_stream(path):
            lines = read_utf8(path).decode().splitlines()
            expanded[name] = [line.strip() for line in lines if line.strip()]
    for name in MAPPINGS:
        text = keywords.get(name)
        if isinstance(text, str) and text.startswith("{") and not os.path.exists(text):
            try:
                expanded[name] = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{flag_of(name)} is neither a file nor JSON ({error})") from error
    return expanded


def recorded_options(options: Options) -> dict[str, Any]:
    """Those of `RECORDED` that were given, as plain values that can be given again."""
    given = {name: getattr(options, name) for name in RECORDED}
    record = {
        name: value
        for name, value in given.items()
        if value is not None and (OPTIONS[name].default is None or value)
    }
    for name, value in record.items():
        if name == "class_map":
            from detmap.io.class_map import read_class_map

            record[name] = read_class_map(value)
        elif name == "sizes":
            from detmap.data.options import sizes_text

            record[name] = sizes_text(value)
        elif name in LISTS:
            record[name] = plain_ids(value)
        elif name == "ignore":
            record[name] = list(value) if isinstance(value, list | tuple) else [value]
        elif name in ("ignore_regions", "allow"):
            record[name] = [str(each) for each in values_of(value)]
        else:
            record[name] = True if OPTIONS[name].default is False else float(value)
    return record


# ---- Public functions ----------------------------------------------------------------------------
#
# Each checks its keywords, spells the options in its messages, and issues its result's warnings.
# Messages inside the package name options by their flags. A caller in Python gets keywords instead.

Function = TypeVar("Function", bound=Callable[..., Any])

# The keyword of each flag. The last few belong to single commands.
KEYWORDS = {
    flag_of(name): name
    for name in (
        *OPTIONS,
        "by",
        "tags",
        "confidence",
        "assurance",
        "picture_budget",
        "link_images",
        "gt",
    )
}
KEYWORDS |= {flag_of(old): new for old, new in OLD_NAMES.items()}
WORD_VALUES = {*choices_of(ProtocolName), *choices_of(IouType), "all", "coco80", "coco91", "voc"}
WORD_VALUES |= {choice for option in OPTIONS.values() for choice in option.choices}
FLAG = r"(?<![\w/.-])(--[a-z-]*[a-z])(?![\w/-])(?: (\w(?:[\w.,-]*\w)?|'[^']*'))?"

# Set while a command runs, to the options that its evaluations applied.
_command: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
    "command", default=None
)
# Set while a public function runs, so that those that it calls leave the warnings to it.
_is_inside = contextvars.ContextVar("is_inside", default=False)


@contextlib.contextmanager
def command_line() -> Iterator[dict[str, Any]]:
    """Run a command inside. Messages keep their flags, and `record_applied` fills the dict."""
    applied: dict[str, Any] = {}
    token = _command.set(applied)
    try:
        with remember_streams(), guard_inputs():
            yield applied
    finally:
        _command.reset(token)


def record_applied(options: dict[str, Any]) -> None:
    """Tell the running command, if there is one, so that its output can record them."""
    if (applied := _command.get()) is not None:
        left_out = [*applied.get(LEFT_OUT, ()), *options.get(LEFT_OUT, ())]
        applied |= options | ({LEFT_OUT: list(dict.fromkeys(left_out))} if left_out else {})


def public(
    keywords: type | None = None, passes_over: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Mark a public function. `keywords` is the TypedDict of the shared options that it takes.

    `passes_over` are those that it leaves in a config file for other functions. The `warnings`
    of whatever it returns are issued as Python warnings.
    """

    def decorate(function: Function) -> Function:
        declared = signature(function)
        parameters = [p for p in declared.parameters.values() if p.kind != Parameter.VAR_KEYWORD]
        for name in keywords.__annotations__ if keywords else ():
            default = OPTIONS[OLD_NAMES.get(name, name)].default
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
        known = {parameter.name for parameter in parameters}

        @functools.wraps(function)
        def call(*arguments: Any, **given: Any) -> Any:
            if unknown := [name for name in given if name not in known]:
                raise TypeError(_unknown_keyword(function, unknown[0], known))
            token = _is_inside.set(True)
            try:
                if keywords is None:
                    result = function(*arguments, **given)
                else:
                    with remember_streams(), guard_inputs():
                        given = _with_config(given, known, passes_over)
                        result = function(*arguments, **expand_values(given))
            except InputError as error:
                error.args = (spell_options(str(error)),)
                raise
            finally:
                _is_inside.reset(token)
            # `Result.crops` returns nothing but its warnings.
            issue_warnings(result if isinstance(result, list) else getattr(result, "warnings", ()))
            return result

        call.__signature__ = declared.replace(parameters=parameters)  # type: ignore[attr-defined]
        if keywords and call.__doc__:
            describe = functools.partial(_describe, keywords.__annotations__)
            call.__doc__ = re.sub(r"( *)\*\*options\n +.*\n", describe, call.__doc__)
        return call  # type: ignore[return-value]

    return decorate


def issue_warnings(found: Iterable[InputWarning]) -> None:
    """Issue each once as a `DetmapWarning`, unless a command or an outer call will report it."""
    if _command.get() is None and not _is_inside.get():
        for code, message in dict.fromkeys(found):
            warn_caller(DetmapWarning(f"detmap [{code}]: {escape_controls(message)}", code))


def _with_config(
    given: dict[str, Any], known: set[str], passes_over: Collection[str]
) -> dict[str, Any]:
    if given.get("config") is None:
        return given
    from detmap.api.config import read_config

    stored = read_config(given["config"])
    if refused := [name for name in stored if name in OPTIONS and name not in known]:
        raise InputError(f"{given['config']}: {refused[0]} is for files, and does not apply here")
    stated = {name: value for name, value in given.items() if value is not None}
    stated_names = {OLD_NAMES.get(name, name) for name in stated}
    taken = stored.keys() & known.difference(stated_names, passes_over)
    return {name: stored[name] for name in taken} | stated


def _unknown_keyword(function: Callable[..., Any], name: str, known: Iterable[str]) -> str:
    import difflib

    title = function.__qualname__.removesuffix(".__init__")
    message = f"detmap.{title}() got an unexpected keyword argument {name!r}."
    if name in OPTIONS:
        return f"{message} That option of detmap.evaluate does not apply here."
    nearest = difflib.get_close_matches(name, known, 1)
    return f"{message} Did you mean {nearest[0]!r}?" if nearest else message


def _describe(names: Iterable[str], placeholder: re.Match[str]) -> str:
    """A docstring's entry for each shared option, in place of its entry for `**options`."""
    indent = placeholder[1]
    helps = {name: OPTIONS[name].help for name in names if name in OPTIONS}
    return "".join(
        f"{indent}{name}\n{indent}    {text[0].upper()}{text[1:]}.\n"
        for name, text in helps.items()
    )


def spell_options(message: str) -> str:
    """In Python, "give --dt-boxes xyxy" becomes "give dt_boxes='xyxy'"."""
    if "--" not in message or _command.get() is not None:
        return message
    return re.sub(FLAG, _as_keyword, message)


def spell_warnings(warnings: Iterable[InputWarning]) -> list[InputWarning]:
    return [InputWarning(code, spell_options(message)) for code, message in warnings]


def _as_keyword(match: re.Match[str]) -> str:
    flag, word = match.groups()
    if (keyword := KEYWORDS.get(flag)) is None:
        return match[0]
    rest = f" {word}" if word else ""
    if keyword == "link_images" or (keyword in OPTIONS and OPTIONS[keyword].default is False):
        return f"{keyword}=True{rest}"
    if word is None:
        return f"{keyword}="
    if word.startswith("'") or re.fullmatch(r"\d+(\.\d+)?", word):
        return f"{keyword}={word}"
    is_format = keyword.endswith("_format") and word not in ("and", "or", "to", "if", "for")
    if is_format or word in WORD_VALUES or word[0].isdigit():
        return f"{keyword}={word!r}"
    return f"{keyword}={rest}"
