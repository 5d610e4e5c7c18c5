"""Show a benchmark's records as Markdown tables and as a chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.spec import MEASURES, Measure
from benchmarks.summary import Record

DASH = "-"
OUR_COLOUR, PEER_COLOUR, INK = "#2563eb", "#a8b1bd", "#1f2937"
LEGEND = (
    "Medians. Spread is the range of the runs over their median. Ratios are the best peer's\n"
    "figure over the row's, so more is better. * marks a single cold run."
)


def machine_line(report: Record) -> str:
    machine = report["machine"]
    return (
        f"{machine['processor']}, {machine['cores']} cores, {machine['memory'] / 2**30:.0f} GiB, "
        f"{machine['system']}; {report['threads']} threads, {report['repeats']} repeats; "
        f"{machine['date']}"
    )


def heading(report: Record) -> str:
    versions = ", ".join(" ".join(item) for item in report["machine"]["versions"].items())
    return f"{machine_line(report)}\n{versions}\n\n{LEGEND}\n"


def workload_table(name: str, workload: Record) -> str:
    lines = [
        [
            "Tool",
            "Warm",
            "Spread",
            "Per second",
            "Ratio",
            "Process",
            "Ratio",
            "Peak",
            "Ratio",
            "Figures",
        ]
    ]
    notes = ""
    for tool, row in workload["tools"].items():
        if row["problem"]:
            notes += f"\n{tool}: {row['problem']}\n"
            continue
        spread = row["warm"] and row["warm"]["spread"]
        warm, warm_ratio = _cells(row, "warm")
        lines.append(
            [
                tool + " *" * row["once"],
                warm,
                DASH if spread is None else f"{spread:.0%}",
                f"{row['per_second']:,.0f}" if row["per_second"] else DASH,
                warm_ratio,
                *_cells(row, "process"),
                *_cells(row, "peak"),
                "reference" if tool == workload["reference"] and row["agrees"] else _agreement(row),
            ]
        )
    title = f"### {name}: {workload['count']:,} items, {_amount(workload['bytes'], 'peak')}"
    return f"{title}\n\n{_table(lines, text_columns=1)}\n{notes}"


def target_table(targets: Sequence[Record]) -> str:
    lines = [["Workload", "Measure", "Against", "Target", "Measured", "Met"]]
    for target in targets:
        unit = "x faster" if target["faster"] else "x"
        bound = (
            f"at least {target['faster']}" if target["faster"] else f"at most {target['at_most']}"
        )
        lines.append(
            [
                target["workload"],
                target["measure"] + ("" if target["tool"] == "detmap" else f" ({target['tool']})"),
                target["against"],
                bound + unit,
                DASH if target["measured"] is None else f"{target['measured']:.2f}{unit}",
                {True: "yes", False: "NO", None: "not run"}[target["met"]],
            ]
        )
    return f"### Targets\n\n{_table(lines, text_columns=4)}\n"


def _amount(value: float, measure: Measure) -> str:
    return f"{value / 1e6:,.0f} MB" if measure == "peak" else f"{value:.{3 if value < 1 else 2}f} s"


def _cells(row: Record, measure: Measure) -> tuple[str, str]:
    if not row[measure]:
        return DASH, DASH
    ratio = row[measure]["best_peer_ratio"]
    return _amount(row[measure]["median"], measure), f"{ratio:.2f}" if ratio else DASH


def _agreement(row: Record) -> str:
    if row["agrees"] is None:
        return "unchecked"
    if row["difference"] == 0:
        return "identical"
    return f"{'within' if row['agrees'] else 'OFF BY'} {row['difference']:.0e}"


def _table(lines: list[list[str]], text_columns: int) -> str:
    columns = []
    for index, (title, *cells) in enumerate(zip(*lines, strict=True)):
        width = max(map(len, [title, *cells]))
        pad, rule = (str.ljust, "-") if index < text_columns else (str.rjust, ":")
        columns.append([pad(cell, width) for cell in (title, rule.rjust(width, "-"), *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def draw_chart(report: Record, path: Path, names: Sequence[str]) -> None:
    """Draw a row of bar charts, one per measure, for each named workload."""
    from matplotlib.figure import Figure

    races = {
        name: {tool: row for tool, row in report["workloads"][name]["tools"].items() if row["warm"]}
        for name in names
    }
    heights = [len(rows) + 1.5 for rows in races.values()]
    figure = Figure(figsize=(11, 0.5 + 0.27 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(races), len(MEASURES), squeeze=False, height_ratios=heights)
    for panels, (name, rows) in zip(grid, races.items(), strict=True):
        ranked = dict(sorted(rows.items(), key=lambda item: item[1]["warm"]["median"]))
        for axes, (measure, title) in zip(panels, MEASURES.items(), strict=True):
            if _draw_bars(axes, list(ranked.values()), measure):
                axes.set_title(f"{name}: {title}", loc="left", size=10, weight="bold", color=INK)
        panels[0].set_yticks(range(len(ranked)), [t + " *" * r["once"] for t, r in ranked.items()])
    note = "Shorter is better. Bars are medians and lines span the runs. * One cold run."
    figure.supxlabel(f"{note}\n{machine_line(report)}", size=8, color=INK)
    figure.savefig(path, dpi=130)


def _draw_bars(axes: Any, rows: list[Record], measure: Measure) -> bool:
    axes.set(xticks=[], yticks=[], ylim=(len(rows) - 0.4, -0.6))
    axes.tick_params(length=0, labelsize=9, colors=INK)
    axes.spines[:].set_visible(False)
    medians = [row[measure]["median"] for row in rows if row[measure]]
    if not medians:
        return False
    # A tool too slow to repeat may run off the scale, so that the leaders stay readable.
    leaders = [row[measure] for row in rows if row[measure] and not row["once"]]
    limit = 1.3 * max([max(leader["samples"]) for leader in leaders] or medians)
    axes.set_xlim(0, limit)
    for position, row in enumerate(rows):
        if not row[measure]:
            continue
        median, samples = row[measure]["median"], row[measure]["samples"]
        axes.barh(position, median, 0.72, color=OUR_COLOUR if row["ours"] else PEER_COLOUR)
        axes.hlines(position, min(samples), max(samples), color=INK, linewidth=0.8)
        label, style = _amount(median, measure), {"va": "center", "size": 9, "color": INK}
        if max(samples) < 0.8 * limit:
            axes.text(max(samples), position, f" {label}", **style)
        else:
            arrow = " \N{RIGHTWARDS ARROW}" * (median > limit)
            axes.text(min(*samples, limit), position, f"{label}{arrow} ", ha="right", **style)
    return True
