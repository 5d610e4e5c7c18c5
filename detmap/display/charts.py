"""Matplotlib figures in one style: curves, a heat map, bars, intervals and a timeline.

Figures are made without pyplot, so they open no window, need no closing and leave no global
state. They display in a notebook, and `save` writes them.
"""

import io
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detmap.output import write_atomically
from detmap.rates import ratio
from detmap.utils import InputError, escape_controls, import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
# Okabe and Ito's palette, less the yellow that vanishes on white. Repeats get other dashes.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
INK, MUTED, FAINT, GRID = "#1F2328", "#59636E", "#B6BEC6", "#E8EBEE"
TITLE_SIZE, LABEL_SIZE, SMALL_SIZE = 12, 10, 9
DOTS_PER_INCH = 150

MAX_NAME_LENGTH = 40
LETTERS_ACROSS = 130  # of a timeline's small text
MAX_CURVE_POINTS = 4000
MAX_CLASSES_WITH_COUNTS = 25
MAX_CLASSES_WITH_NAMES = 100
# matplotlib's own font has no Chinese, Japanese or Korean.
CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "PingFang SC",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
)

Limits = tuple[float, float] | None


@dataclass(frozen=True)
class Line:
    """One line of a chart.

    `style` is "line", "steps" (each y holds since the x before it, as precision does), "dots"
    (a line with its points marked), "faint" (grey context, behind the rest) or "bold" (a black
    summary of the rest). `mark` is a point to emphasise. A curve without a label stays out of
    the legend.
    """

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    style: Literal["line", "steps", "dots", "faint", "bold"] = "line"
    mark: tuple[float, float] | None = None


def curves(
    lines: Iterable[Line],
    *,
    title: str,
    x_label: str,
    y_label: str,
    x_limits: Limits = (0, 1),
    y_limits: Limits = (0, 1),
    diagonal: bool = False,
    log_x: bool = False,
    x_ticks: ArrayLike | None = None,
) -> "Figure":
    """Draw lines on shared axes.

    Limits of None follow the data; `diagonal` adds y = x as a guide.
    """
    figure, axes = _canvas(5.2, 4.4, title, x_label, y_label)
    axes.grid(color=GRID, linewidth=0.8)
    if diagonal:
        axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1, linestyle="--")
    labelled, coloured = [], 0
    for curve in lines:
        look: dict[str, Any] = {"color": FAINT, "linewidth": 0.7, "zorder": 1.9}
        if curve.style == "bold":
            look = {"color": INK, "linewidth": 2.6}
        elif curve.style != "faint":
            lap, colour = divmod(coloured, len(COLOURS))
            look = {"color": COLOURS[colour], "linestyle": DASHES[lap % len(DASHES)]}
            look |= {"linewidth": 1.8}
            coloured += 1
        (line,) = axes.plot(
            *_thinned(np.asarray(curve.x), np.asarray(curve.y)),
            drawstyle="steps-pre" if curve.style == "steps" else "default",
            marker="o" if curve.style == "dots" else "",
            markersize=4,
            **look,
        )
        if curve.mark is not None:
            axes.plot(*curve.mark, "o", color=look["color"], markersize=8, markeredgecolor="white")
        if curve.label:
            labelled.append((line, curve.label))
    if log_x:
        axes.set_xscale("log")
    if x_ticks is not None:
        axes.set_xticks(x_ticks, [f"{tick:g}" for tick in np.asarray(x_ticks)])
        axes.minorticks_off()
    if x_limits:
        axes.set_xlim(x_limits if log_x else _padded(*x_limits))
    if y_limits:
        axes.set_ylim(_padded(*y_limits))
    _add_legend(figure, axes, labelled)
    return figure


def confusion(
    counts: ArrayLike,
    rows: Sequence[str],
    *,
    columns: Sequence[str] | None = None,
    title: str = "Confusion matrix",
    x_label: str = "Predicted",
    y_label: str = "Actual",
) -> "Figure":
    """Draw a matrix of counts, shaded by share of the row so that rare classes stay visible.

    The columns have the rows' names unless given.
    """
    counts = np.asarray(counts)
    shares = np.nan_to_num(ratio(counts, counts.sum(axis=1, keepdims=True)))
    rows, columns = ([*map(_shortened, names)] for names in (rows, columns or rows))
    named = len(columns) <= MAX_CLASSES_WITH_NAMES
    side = min(max(3.2, 1.4 + 0.27 * len(columns)), 13) if named else 7
    margin = 0.07 * max(map(len, columns), default=0) if named else 0
    figure, axes = _canvas(side + margin + 1.6, side + 0.7 * margin + 0.9, title, x_label, y_label)
    axes.spines[:].set_visible(False)
    image = axes.imshow(
        100 * shares, cmap="Blues", vmin=0, vmax=100, origin="upper", interpolation="nearest"
    )
    scale = figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.03, 1)))
    scale.set_label("% of the row", **_text(SMALL_SIZE, MUTED))
    scale.ax.tick_params(length=0, labelsize=SMALL_SIZE, labelcolor=MUTED)
    scale.ax.spines[:].set_visible(False)
    if named:
        style = _text(SMALL_SIZE if len(columns) <= 60 else SMALL_SIZE - 2)
        axes.set_yticks(range(len(rows)), rows, **style)
        if margin > 0.3:
            style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(columns)), columns, **style)
    if len(columns) <= MAX_CLASSES_WITH_COUNTS:
        # A digit is about 0.65 of the font size wide, and an inch is 72 points.
        fitting_size = 72 * side / len(columns) / (0.65 * len(str(counts.max())) + 0.5)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.6 else INK
            style = _text(min(SMALL_SIZE, fitting_size), colour)
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", **style)
    return figure


def bars(
    names: Sequence[str], series: Mapping[str, ArrayLike], *, title: str, x_label: str
) -> "Figure":
    """Draw horizontal bars from the top down, each with its value, or a dash for NaN.

    `series` maps a label to one value per name. Several series are grouped and get a legend.
    """
    names = [_shortened(name) for name in names]
    height = 1.3 + len(names) * (0.14 + 0.22 * len(series))
    figure, axes = _canvas(5 + 0.07 * max(map(len, names), default=0), height, title, x_label, "")
    axes.grid(axis="x", color=GRID, linewidth=0.8)
    thickness = 0.72 / len(series)
    labelled = []
    for index, (label, given) in enumerate(series.items()):
        values = np.asarray(given, float)
        centres = np.arange(len(names)) + (index - (len(series) - 1) / 2) * thickness
        colour = COLOURS[index % len(COLOURS)]
        drawn = axes.barh(centres, np.nan_to_num(values), thickness, color=colour)
        texts = ["\N{EN DASH}" if np.isnan(v) else f"{v:.3f}" for v in values]
        axes.bar_label(drawn, texts, padding=3, **_text(SMALL_SIZE))
        labelled.append((drawn, label))
    axes.set_yticks(range(len(names)), names, **_text(LABEL_SIZE))
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.margins(x=0.15)
    if len(series) > 1:
        _add_legend(figure, axes, labelled)
    return figure


def intervals(
    names: Sequence[str],
    rows: ArrayLike,
    *,
    notes: Sequence[str],
    is_marked: Sequence[bool],
    labels: tuple[str, str],
    title: str,
    x_label: str,
) -> "Figure":
    """Draw a dot and its interval for each name, from the top down, beside a line at zero.

    `rows` has (value, low, high). `labels` describes the marked rows, and then the others.
    """
    names = [f"{_shortened(name)}  {note}" for name, note in zip(names, notes, strict=True)]
    height = min(1.5 + 0.3 * len(names), 60)
    figure, axes = _canvas(5 + 0.08 * max(map(len, names)), height, title, x_label, "")
    axes.grid(axis="x", color=GRID, linewidth=0.8)
    axes.axvline(0, color=FAINT, linewidth=1, linestyle="--")
    value, low, high = np.asarray(rows, float).T
    labelled = []
    for marked, label, colour in zip((True, False), labels, (COLOURS[0], MUTED), strict=True):
        if len(places := np.flatnonzero(np.equal(is_marked, marked))):
            axes.hlines(places, low[places], high[places], color=colour, linewidth=1.8)
            (dots,) = axes.plot(value[places], places, "o" if marked else "s", color=colour)
            labelled.append((dots, label))
    axes.set_yticks(range(len(names)), names, **_text(LABEL_SIZE))
    axes.set_ylim(len(names) - 0.4, -0.6)
    _add_legend(figure, axes, labelled)
    return figure


class Span(NamedTuple):
    """Frames in which an object is followed by one track, or by none."""

    first: int
    last: int
    track: Any
    is_switch: bool


def timeline(names: Sequence[str], rows: Sequence[Sequence[Span]], *, title: str) -> "Figure":
    """Draw each object's spans in a row, in another colour for each of its tracks."""
    figure, axes = _canvas(9, 1.6 + 0.2 * max(len(rows), 3), title, "Frame", "Object")
    axes.grid(axis="x", color=GRID, linewidth=0.8)
    frames = [frame for spans in rows for span in spans for frame in (span.first, span.last)]
    letter_width = (max(frames, default=0) - min(frames, default=0) + 1) / LETTERS_ACROSS
    for place, spans in enumerate(rows):
        tracks = dict.fromkeys(span.track for span in spans if span.track is not None)
        colour_of = dict(zip(tracks, itertools.cycle(COLOURS[:-1])))
        extents = [(span.first - 0.5, span.last - span.first + 1) for span in spans]
        colours = [colour_of.get(span.track, FAINT) for span in spans]
        axes.broken_barh(extents, (place - 0.36, 0.72), facecolors=colours)
        for span, (left, width) in zip(spans, extents, strict=True):
            text = _shortened(span.track)
            if span.track in tracks and width > (len(text) + 1) * letter_width:
                del tracks[span.track]  # each is named once, where it first fits
                style = _text(SMALL_SIZE - 2, "white")
                axes.text(left + width / 2, place, text, ha="center", va="center", **style)
    switches = [
        (span.first - 0.5, at) for at, spans in enumerate(rows) for span in spans if span.is_switch
    ]
    (marks,) = axes.plot(
        *np.reshape(switches, (-1, 2)).T, "|", color=INK, markersize=13, markeredgewidth=1.4
    )
    swatches = [
        axes.plot([], [], color=each, linewidth=8, solid_capstyle="butt")[0]
        for each in (*COLOURS[:2], FAINT)
    ]
    axes.set_yticks(range(len(names)), [*map(_shortened, names)], **_text(SMALL_SIZE - 1))
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.locator_params(axis="x", integer=True)
    axes.margins(x=0.01)
    labels = ("its first track", "other colours: later ones", "not found", "switch")
    _add_legend(figure, axes, [*zip([*swatches, marks], labels, strict=True)])
    return figure


def save(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Write a figure, whole or not at all, in the format that the path's extension names."""
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in FORMATS:
        raise InputError(f"{path}: a plot's file name must end in .png, .svg or .pdf")
    write_atomically(path, render(figure, extension))


def save_all(
    figures: Mapping[str, "Figure"], folder: str | os.PathLike[str], extension: str
) -> None:
    """Write each figure under its name in a folder, which is made if need be."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    for name, figure in figures.items():
        save(figure, Path(folder, f"{name}.{extension}"))


def render(figure: "Figure", extension: str) -> bytes:
    """Render a figure as the bytes of a PNG, SVG or PDF file."""
    buffer = io.BytesIO()
    # Text stays selectable in SVG, and journals refuse the Type 3 fonts of a default PDF.
    with import_extra("matplotlib", "plot").rc_context(
        {"svg.fonttype": "none", "pdf.fonttype": 42}
    ):
        figure.savefig(
            buffer, format=extension, dpi=DOTS_PER_INCH, facecolor="white", bbox_inches="tight"
        )
    return buffer.getvalue()


def _canvas(
    width: float, height: float, title: str, x_label: str, y_label: str
) -> tuple["Figure", "Axes"]:
    figure = import_extra("matplotlib.figure", "plot").Figure(
        figsize=(width, height), layout="constrained", facecolor="white"
    )
    # Jupyter knows how to show a figure only after pyplot has started; this works before.
    figure._repr_png_ = partial(render, figure, "png")
    axes = figure.add_subplot(facecolor="white", axisbelow=True)
    axes.grid(False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(which="both", length=0, pad=5, labelsize=SMALL_SIZE, labelcolor=MUTED)
    axes.set_title(escape_controls(title), loc="left", weight="bold", pad=10, **_text(TITLE_SIZE))
    axes.set_xlabel(escape_controls(x_label), **_text(LABEL_SIZE, MUTED))
    axes.set_ylabel(escape_controls(y_label), **_text(LABEL_SIZE, MUTED))
    return figure, axes


def _add_legend(figure: "Figure", axes: "Axes", labelled: Sequence[tuple[Any, str]]) -> None:
    """Put the legend beside the axes, where it hides no data, and widen the figure to hold it."""
    if not labelled:
        return
    # matplotlib drops labels that start with an underscore, so the text is set afterwards.
    legend = axes.legend(
        [artist for artist, _ in labelled],
        ["x"] * len(labelled),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
    )
    labels = [_shortened(label) for _, label in labelled]
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **_text(SMALL_SIZE))
    figure.set_figwidth(figure.get_figwidth() + 0.7 + 0.07 * max(map(len, labels)))
    figure.set_figheight(max(figure.get_figheight(), 1 + 0.21 * len(labels)))


def _text(size: float, colour: str = INK) -> dict[str, Any]:
    """Give text properties under which a dollar sign or a backslash is only a character."""
    return {"size": size, "color": colour, "family": _fonts(), "parse_math": False, "usetex": False}


@cache
def _fonts() -> list[str]:
    installed = import_extra("matplotlib.font_manager", "plot").get_font_names()
    return ["DejaVu Sans", *(name for name in CJK_FONTS if name in installed), "sans-serif"]


def _shortened(name: str) -> str:
    """Cut the middle from a long name: its end often holds a figure or tells it from others."""
    name, half = escape_controls(str(name)), MAX_NAME_LENGTH // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep points evenly spaced along the line's length, so that corners and cliffs survive."""
    if len(x) <= MAX_CURVE_POINTS:
        return x, y
    travelled = np.zeros(len(x))
    for values in (x, y):
        distance = np.cumsum(np.nan_to_num(np.abs(np.diff(values)), posinf=0))
        travelled[1:] += distance / (distance[-1] or 1)
    stretch = np.floor(travelled * (MAX_CURVE_POINTS / 4))
    last_of_stretch = np.flatnonzero(np.diff(stretch))
    keep = np.unique(np.r_[0, last_of_stretch, last_of_stretch + 1, len(x) - 1])
    return x[keep], y[keep]


def _padded(low: float, high: float) -> tuple[float, float]:
    """Leave room so that a line along the edge is not cut in half."""
    room = 0.015 * (high - low)
    return low - room, high + room
