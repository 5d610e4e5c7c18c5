"""Names and messages as the page shows them: printable, and with no path of the author's."""

from collections.abc import Iterable, Sequence

from detmap.utils import escape_controls, paths


def short_names(sources: Sequence[str]) -> list[str]:
    return [escape_controls(name) for name in paths.short_names(sources)]


def shown_names(names: Sequence[str]) -> list[str]:
    """Make users' names fit to show. Those that are absolute paths lose their folders."""
    return [escape_controls(name) for name in paths.shorten_paths(names)]


def shown_values(names: Sequence[str]) -> list[str]:
    """Do the same for classes and attributes, where /m/02wbm or /vehicle/car is no path."""
    shortened = zip(names, shown_names(names), strict=True)
    return [
        short if paths.is_on_a_disk(name) else escape_controls(name) for name, short in shortened
    ]


def without_folders(message: str, inputs: Iterable[str]) -> str:
    return escape_controls(paths.without_folders(message, inputs))
