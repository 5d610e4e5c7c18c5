"""The names, arguments, flags and JSON keys that later releases must keep.

`public_surface_0_1_0.txt` is what 0.1.0 released, and is never written again.
"""

import ast
import hashlib
import re

import pytest

from tests.support.surface import PINNED, surface

RELEASED = PINNED.with_name("public_surface_0_1_0.txt")
FLAGS = re.compile(r"(\$ [\w -]+?) (-[\w-]+(?:, -[\w-]+)*)(?: (\S+))?(?: = (.*))?")


@pytest.fixture(scope="module")
def today():
    return surface()


def test_the_public_surface_is_the_pinned_one(today):
    found, pinned = set(today), set(PINNED.read_text().splitlines())
    assert sorted(pinned - found) == [], "these changed or went, and users may rely on them"
    assert sorted(found - pinned) == [], "hide these, or run python -m tests.support.surface"


def test_the_list_of_0_1_0_is_as_it_was_released():
    assert hashlib.sha256(RELEASED.read_text().encode()).hexdigest()[:16] == "014163638431bd2e"


def test_everything_in_0_1_0_still_works(today):
    offered = set().union(*map(promises, today))
    released = set().union(*map(promises, RELEASED.read_text().splitlines()))
    assert sorted(released - offered, key=str) == []
    # A new argument without a default would break every old call.
    required = {each for each in offered - released if each[1] == "requires"}
    assert {each for each in required if (each[0], "exists") in released} == set()


@pytest.mark.parametrize(
    ("released", "changed"),
    [
        ("f(a, b=1)", "f(b=1, a=None)"),
        ("f(*, a=1)", "f(*, a=2)"),
        ("f(a)", "f(*, a)"),
        ("JSON of R: a, b", "JSON of R: a, c"),
        ("$ detmap x -o, --out VALUE", "$ detmap x --out VALUE"),
        ("$ detmap x --kind a|b", "$ detmap x --kind a"),
        ("$ detmap x --seed VALUE = 0", "$ detmap x --seed VALUE = 1"),
    ],
)
def test_a_break_would_be_noticed(released, changed):
    assert promises(released) - promises(changed)


def promises(line):
    """The separate things that a caller may rely on. More keys or options take none away."""
    if line.startswith("JSON of"):
        path, _, keys = line.partition(": ")
        return {(path, "has", key) for key in keys.split(", ")}
    if flags := FLAGS.fullmatch(line):
        command, spellings, values, default = flags.groups()
        return {
            (f"{command} {flag}", "takes", value, default)
            for flag in spellings.split(", ")
            for value in (values or "").split("|")
        }
    name, bracket, parameters = line.partition("(")
    return {(name, "exists"), *(call_promises(name, f"({parameters}") if bracket else ())}


def call_promises(name, parameters):
    parameters = re.sub(r"<[^>]*>", "...", parameters)
    arguments = ast.parse(f"def f{parameters}: pass").body[0].args
    positional = [each.arg for each in arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    yield from ((name, "has at", place, each) for place, each in enumerate(positional))
    if arguments.vararg:
        yield name, "takes any number"
    names = positional + [each.arg for each in arguments.kwonlyargs]
    for each, default in zip(names, defaults + arguments.kw_defaults, strict=True):
        yield (name, "requires", each) if default is None else (name, each, ast.unparse(default))
