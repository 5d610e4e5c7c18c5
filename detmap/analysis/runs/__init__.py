"""Models by test sets by seeds, as a paper reports them. docs/table.md has the method."""

import math
import os
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from detmap.analysis.intervals.estimates import Estimates, shared_level
from detmap.analysis.runs.best import FEWEST_SEEDS, averaged, find_best
from detmap.analysis.runs.patterns import MISSING_RUNS, RunKey, in_natural_order
from detmap.analysis.units import MIN_UNITS
from detmap.display import UNDEFINED, Presentable, Section, Strong, TextTable, option_sections
from detmap.display.latex import latex
from detmap.display.rows import RowTable
from detmap.protocols import Protocol
from detmap.run import public_method
from detmap.utils import InputWarning, first_few, pluralize

SETS_ON_A_SCREEN, SETS_ON_A_PAGE = 4, 15  # with more, the sets are the rows
FEWER_SEEDS = "\N{DAGGER}"
MOST_NAMED = 20


class Measurement(NamedTuple):
    """One figure of one run. Only an AP has estimates, and only where a model can be marked."""

    value: float
    estimates: Estimates | None = None


class Cell(NamedTuple):
    """A figure over seeds. `sd` is the sample deviation, which is NaN with one seed."""

    mean: float
    sd: float
    seeds: dict[str, float]
    best: bool

    @classmethod
    def of(cls, seeds: dict[str, float], best: bool) -> "Cell":
        values = [*seeds.values()]
        if not values or any(map(math.isnan, values)):
            return cls(math.nan, math.nan, seeds, False)
        sd = statistics.stdev(values) if len(values) > 1 else math.nan
        return cls(statistics.fmean(values), sd, seeds, best)


class ModelRow(NamedTuple):
    """One model's figure. A seed's own is its mean over the sets, if it has them all."""

    name: str
    mean: float
    sd: float
    seeds: dict[str, float]
    best: bool
    sets: dict[str, Cell]

    @property
    def overall(self) -> Cell:
        return Cell(self.mean, self.sd, self.seeds, self.best)

    def to_dict(self) -> dict[str, Any]:
        sets = [{"name": name, **cell._asdict()} for name, cell in self.sets.items()]
        return self._asdict() | {"sets": sets}


class ResultsTable(Presentable):
    """Models by test sets, with the mean and the sample deviation over seeds.

    Attributes
    ----------
    models : list of ModelRow
        For the first figure, each model's `name`, `mean`, `sd`, `seeds`, `best` and `sets`.
    figures : dict of str to list of ModelRow
        The same for every figure that was asked for.
    sets : list of str
        The test sets.
    missing : list of dict
        The `model`, `seed` and `set` of each run that the others lead one to expect.
    """

    def __init__(
        self,
        figures: Mapping[str, Mapping[RunKey, Measurement]],
        left_out: Sequence[str],
        protocol: Protocol,
        level: float,
        percent: bool,
        empty_folders: Sequence[str] = (),
    ) -> None:
        self.protocol, self._level, self._percent = protocol, level, percent
        self._measured, self._left_out, self._empty_folders = figures, left_out, empty_folders
        runs = next(iter(figures.values()))
        self.sets = in_natural_order({key.set for key in runs})
        self._seeds = {
            model: in_natural_order({key.seed for key in runs if key.model == model})
            for model in in_natural_order({key.model for key in runs})
        }
        self._missing = [key for key in self._expected() if key not in runs]
        self.figures = {name: self._rows(measured) for name, measured in figures.items()}
        self.warnings = [InputWarning(MISSING_RUNS, note) for note in self._missing_notes()]

    @property
    def models(self) -> list[ModelRow]:
        return next(iter(self.figures.values()))

    @property
    def missing(self) -> list[dict[str, str]]:
        return [key._asdict() for key in self._missing]

    def _expected(self) -> Iterable[RunKey]:
        """List each model's seeds on every set. It should have those of any that shares a seed."""
        for model, own in self._seeds.items():
            related = (seeds for seeds in self._seeds.values() if {*own} & {*seeds})
            for seed in in_natural_order(set().union(*related)):
                yield from (RunKey(model, seed, name) for name in self.sets)

    def _defined_sets(self, measured: Mapping[RunKey, Measurement]) -> list[str]:
        defined = {key.set for key, each in measured.items() if not math.isnan(each.value)}
        return [name for name in self.sets if name in defined]

    def _rows(self, measured: Mapping[RunKey, Measurement]) -> list[ModelRow]:
        set_level = shared_level(self._level, len(self.sets))
        by_set = {name: self._column(measured, [name], set_level) for name in self.sets}
        overall = self._column(measured, self._defined_sets(measured), self._level)
        return [
            ModelRow(model, *overall[model], {name: each[model] for name, each in by_set.items()})
            for model in self._seeds
        ]

    def _column(
        self, measured: Mapping[RunKey, Measurement], sets: Sequence[str], level: float
    ) -> dict[str, Cell]:
        """Give each model's mean over these sets, from the seeds that have them all."""
        values: dict[str, dict[str, float]] = {model: {} for model in self._seeds}
        estimates: dict[str, list[Estimates]] = {model: [] for model in self._seeds}
        for model, seeds in self._seeds.items():
            for seed in seeds:
                keys = [RunKey(model, seed, name) for name in sets]
                if keys and all(key in measured for key in keys):
                    values[model][seed] = statistics.fmean(measured[key].value for key in keys)
                    if all(parts := [measured[key].estimates for key in keys]):
                        estimates[model].append(averaged([*filter(None, parts)]))
        best = find_best(estimates, level)
        return {model: Cell.of(own, model == best) for model, own in values.items()}

    # What it says of itself

    def _missing_notes(self) -> list[str]:
        notes = []
        if self._missing:
            names, absent = self._missing_names(self._missing), pluralize(len(self._missing), "run")
            notes.append(
                f"Missing ({absent}): {first_few(names, MOST_NAMED, str)}. A seed that lacks a set "
                "is left out of the mean over sets."
            )
        if self._left_out:
            names_of_sets = first_few(self._left_out, MOST_NAMED, str)
            notes.append(
                f"No model has a run on these sets, so they are left out: {names_of_sets}."
            )
        if self._empty_folders:
            folders = first_few(self._empty_folders, MOST_NAMED, str)
            notes.append(f"These folders have no run, so they are left out: {folders}.")
        return notes

    def _missing_names(self, keys: Sequence[RunKey]) -> list[str]:
        """Name runs. A seed that lacks every set is named once."""
        runs = next(iter(self._measured.values()))
        started = {key[:2] for key in runs}
        named = (key if key[:2] in started else key._replace(set="every set") for key in keys)
        return [*map(str, dict.fromkeys(named))]

    def _notes(self, figure: str, mark: str) -> list[str]:
        measured, counts = self._measured[figure], sorted(map(len, self._seeds.values()))
        unit = " in per cent" if self._percent else ""
        seeds = "" if counts[-1] == 1 else f": mean and sample deviation over {counts[-1]} seeds"
        notes = [f"{figure}{unit}, under {self.protocol.name}, {self.protocol.iou_type}{seeds}."]
        if any(self._has_fewer_seeds(cell) for cell in self._cells(figure)):
            notes.append(f"{FEWER_SEEDS} marks a figure from fewer seeds.")
        defined = self._defined_sets(measured)
        if undefined := [name for name in self.sets if name not in defined]:
            names = first_few(undefined, MOST_NAMED, str)
            notes.append(f"The mean leaves out the sets where {figure} is undefined: {names}.")
        return [*notes, self._best_note(figure, mark)] if len(self._seeds) > 1 else notes

    def _best_note(self, figure: str, mark: str) -> str:
        found = [each.estimates for each in self._measured[figure].values() if each.estimates]
        if min(map(len, self._seeds.values())) < FEWEST_SEEDS:
            return "No model is marked best, since that takes two or more seeds of each."
        if not found:
            return f"No model is marked best, since {figure} is not an AP."
        note = (
            f"leads every other by more than seeds and test images explain, at {self._level:.0%}."
        )
        is_marked = any(cell.best for cell in self._cells(figure))
        note = f"{mark} marks a model that {note}" if is_marked else f"No model {note}"
        if any(math.isnan(each.variance[0]) for each in found):
            note += (
                f" A set with objects in under {MIN_UNITS} images or videos gives no mark, there "
                "or in the mean."
            )
        return note

    def _cells(self, figure: str) -> list[Cell]:
        return [cell for row in self.figures[figure] for cell in (row.overall, *row.sets.values())]

    def _has_fewer_seeds(self, cell: Cell) -> bool:
        return 0 < len(cell.seeds) < max(map(len, self._seeds.values()))

    # Outputs

    def _cell_text(self, cell: Cell) -> str:
        if math.isnan(cell.mean):
            return UNDEFINED
        scale, digits = (100, 1) if self._percent else (1, 3)
        numbers = (f"{scale * each:.{digits}f}" for each in (cell.mean, cell.sd) if each == each)
        text = " \N{PLUS-MINUS SIGN} ".join(numbers) + FEWER_SEEDS * self._has_fewer_seeds(cell)
        return Strong(text) if cell.best else text

    def _grid(self, figure: str, most_sets: int) -> TextTable:
        rows, has_mean = self.figures[figure], len(self.sets) > 1
        grid = [["model", *self.sets, *["mean"] * has_mean]]
        for row in rows:
            grid.append(
                [row.name, *map(self._cell_text, [*row.sets.values(), *[row.overall] * has_mean])]
            )
        if len(self.sets) > max(most_sets, len(rows)):
            grid[0][0] = "set"
            grid = [*map(list, zip(*grid, strict=True))]
        return TextTable(grid[0], grid[1:])

    def _tables(self, most_sets: int, mark: str) -> list[Section]:
        return [
            section
            for figure in self.figures
            for section in (self._grid(figure, most_sets), " ".join(self._notes(figure, mark)))
        ]

    def _sections(self, most_rows: int | None) -> list[Section]:
        return self._tables(SETS_ON_A_SCREEN, Strong.MARK)

    def _markdown_sections(self) -> list[Section]:
        return self._tables(SETS_ON_A_PAGE, "Bold")

    def to_latex(self) -> str:
        """Give a `tabular` for each figure, with its notes as comments. It needs booktabs."""
        notes = [*self._missing_notes(), *option_sections(self.options)]
        return latex([*self._tables(SETS_ON_A_PAGE, "Bold"), *notes])

    @public_method
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a row per figure and model as CSV, Parquet or JSON, by the path's extension."""
        self._table().save(path)

    def _table(self) -> RowTable:
        scale = 100 if self._percent else 1

        def numbers(cell: Cell) -> dict[str, Any]:
            own = {"mean": scale * cell.mean, "sd": scale * cell.sd}
            return own | {"seeds": len(cell.seeds), "best": cell.best}

        def missing(model: str) -> str | None:
            keys = [key for key in self._missing if key.model == model]
            return (
                "; ".join([*self._missing_names(keys), *self._left_out, *self._empty_folders])
                or None
            )

        return RowTable.of_records(
            [
                {
                    "model": row.name,
                    "figure": figure,
                    **numbers(row.overall),
                    "missing": missing(row.name),
                }
                | {"sets": {name: numbers(cell) for name, cell in row.sets.items()}}
                for figure, rows in self.figures.items()
                for row in rows
            ]
        )

    def _document(self) -> dict[str, Any]:
        figures = {name: [row.to_dict() for row in rows] for name, rows in self.figures.items()}
        first = next(iter(figures))
        own = {"figure": first, "level": self._level, "models": figures[first]}
        return own | {"figures": figures, "missing": self.missing, "left_out": self._left_out}
