"""What every public function does on the way in and out: check keywords, and spell options.

Messages inside the package name options by their flags. A caller in Python gets keywords instead.
"""

import contextlib
import contextvars
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from inspect import Parameter, signature
from typing import Any, TypeVar

from detmap.data.keywords import OLD_NAMES, OPTIONS, IouType, ProtocolName, choices_of, flag_of
from detmap.parsing.files import remember_streams
from detmap.utils.exceptions import InputError, InputWarning

Function = TypeVar("Function", bound=Callable[..., Any])

# The keyword of each flag. The last few belong to single commands.
KEYWORDS = {flag_of(name): name for name in (*OPTIONS, "by", "tags", "confidence", "assurance")}
KEYWORDS |= {flag_of(old): new for old, new in OLD_NAMES.items()}
WORD_VALUES = {*choices_of(ProtocolName), *choices_of(IouType), "all", "coco80", "coco91", "voc"}
WORD_VALUES |= {choice for option in OPTIONS.values() for choice in option.choices}
FLAG = r"(?<![\w/.-])(--[a-z-]*[a-z])(?![\w/-])(?: (\w(?:[\w.,-]*\w)?|'[^']*'))?"

_on_command_line = contextvars.ContextVar("on_command_line", default=False)


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Inside, messages keep their flags, and a pipe can be read more than once."""
    token = _on_command_line.set(True)
    try:
        with remember_streams():
            yield
    finally:
        _on_command_line.reset(token)


def public(keywords: type | None = None) -> Callable[[Function], Function]:
    """Mark a public function. `keywords` is the TypedDict of the shared options that it takes."""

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
            try:
                with remember_streams():
                    return function(*arguments, **given)
            except InputError as error:
                error.args = (spell_options(str(error)),)
                raise

        call.__signature__ = declared.replace(parameters=parameters)  # type: ignore[attr-defined]
        if keywords and call.__doc__:
            describe = functools.partial(_describe, keywords.__annotations__)
            call.__doc__ = re.sub(r"( *)\*\*options\n +.*\n", describe, call.__doc__)
        return call  # type: ignore[return-value]

    return decorate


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
    if "--" not in message or _on_command_line.get():
        return message
    return re.sub(FLAG, _as_keyword, message)


def spell_warnings(warnings: Iterable[InputWarning]) -> list[InputWarning]:
    return [InputWarning(code, spell_options(message)) for code, message in warnings]


def _as_keyword(match: re.Match[str]) -> str:
    flag, word = match.groups()
    if (keyword := KEYWORDS.get(flag)) is None:
        return match[0]
    rest = f" {word}" if word else ""
    if keyword in OPTIONS and OPTIONS[keyword].default is False:
        return f"{keyword}=True{rest}"
    if word is None:
        return f"{keyword}="
    if word.startswith("'") or re.fullmatch(r"\d+(\.\d+)?", word):
        return f"{keyword}={word}"
    is_format = keyword.endswith("_format") and word not in ("and", "or", "to", "if", "for")
    if is_format or word in WORD_VALUES or word[0].isdigit():
        return f"{keyword}={word!r}"
    return f"{keyword}={rest}"
