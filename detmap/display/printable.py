"""The base of results that show themselves in a terminal and in a notebook."""

from detmap.display.terminal import Section, text


class Printable:
    """A result that prints whole, and shortens its long tables at a prompt or in a notebook."""

    def _sections(self, most_rows: int | None) -> list[Section]:
        raise NotImplementedError

    def __str__(self) -> str:
        return text(self._sections(most_rows=None))

    def __repr__(self) -> str:
        return text(self._sections(most_rows=20))

    def _repr_html_(self) -> str:
        from detmap.display import notebook

        return notebook.html(self._sections(most_rows=100))


def sections_of(printable: Printable) -> list[Section]:
    """The whole printout, for another medium."""
    return printable._sections(most_rows=None)
