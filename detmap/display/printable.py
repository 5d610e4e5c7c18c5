"""The base of results that show themselves in a terminal and in a notebook."""

from detmap.display.terminal import Section, text


class Printable:
    """A result that prints whole, and shortens its long tables at a prompt or in a notebook.

    If it has `warnings`, they end the printout.
    """

    def _sections(self, most_rows: int | None) -> list[Section]:
        raise NotImplementedError

    def _printout(self, most_rows: int | None) -> list[Section]:
        return [*self._sections(most_rows), *map(str, getattr(self, "warnings", ()))]

    def __str__(self) -> str:
        return text(self._printout(most_rows=None))

    def __repr__(self) -> str:
        return text(self._printout(most_rows=20))

    def _repr_html_(self) -> str:
        from detmap.display import notebook

        return notebook.html(self._printout(most_rows=100))


def sections_of(printable: Printable) -> list[Section]:
    """The whole printout without its warnings, for a medium that has its own place for them."""
    return printable._sections(most_rows=None)
