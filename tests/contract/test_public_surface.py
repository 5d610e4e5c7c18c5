"""The names, arguments, flags and JSON keys that later releases must keep."""

from tests.support.surface import PINNED, surface


def test_the_public_surface_is_the_pinned_one():
    found, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert sorted(pinned - found) == [], "these changed or went, and users may rely on them"
    assert sorted(found - pinned) == [], "hide these, or run python -m tests.support.surface"
