"""From counts that add up over videos and classes to TrackEval's figures, under its names."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from detmap.tracking.hota import HALF_LEVEL

# Each has a row per sequence, video or class. HOTA's have a column per level.
Counts: TypeAlias = Mapping[str, np.ndarray]

LEVEL_FIGURES = ("HOTA", "DetA", "AssA", "DetRe", "DetPr", "AssRe", "AssPr", "LocA", "OWTA")
MOSTLY_TRACKED, PARTLY_TRACKED = 0.8, 0.2  # of an object's boxes: above one, at least the other


def pooled(counts: Counts, group: np.ndarray, groups: int) -> dict[str, np.ndarray]:
    """Add up the rows of each group."""
    sums = {name: np.zeros((groups, *each.shape[1:]), each.dtype) for name, each in counts.items()}
    for name, each in counts.items():
        np.add.at(sums[name], group, each)
    return sums


def total(counts: Counts) -> dict[str, np.ndarray]:
    """Add up all the rows, as one row."""
    return {name: each.sum(axis=0, keepdims=True) for name, each in counts.items()}


def _over(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide as TrackEval does, which raises a denominator under 1 to 1."""
    return part / np.maximum(whole, 1)


def by_level(counts: Counts) -> dict[str, np.ndarray]:
    """Give `LEVEL_FIGURES` as (rows, levels)."""
    tp, objects, boxes = counts["TP"], counts["GT_Dets"][:, None], counts["Dets"][:, None]
    found = {name: _over(counts[name], tp) for name in ("AssA", "AssRe", "AssPr")}
    found["DetA"] = _over(tp, objects + boxes - tp)
    found["DetRe"], found["DetPr"] = _over(tp, objects), _over(tp, boxes)
    found["LocA"] = np.where(tp > 0, _over(counts["LocA"], tp), 1.0)
    found["HOTA"] = np.sqrt(found["DetA"] * found["AssA"])
    found["OWTA"] = np.sqrt(found["DetRe"] * found["AssA"])
    return {name: found[name] for name in LEVEL_FIGURES}


def figures(counts: Counts) -> dict[str, np.ndarray]:
    """Give every figure of each row. Counts are integers."""
    levels = by_level(counts)
    hota, localisation = levels["HOTA"][:, 0], levels["LocA"][:, 0]
    objects, boxes, tp, idtp = (counts[name] for name in ("GT_Dets", "Dets", "CLR_TP", "IDTP"))
    fp, switches, ids = boxes - tp, counts["IDSW"], counts["GT_IDs"]
    lives = {"MT": counts["MT"], "PT": counts["PT"], "ML": ids - counts["MT"] - counts["PT"]}
    return {
        **{name: each.mean(axis=1) for name, each in levels.items()},
        "HOTA(0)": hota,
        "LocA(0)": localisation,
        "HOTALocA(0)": hota * localisation,
        "MOTA": _over(tp - fp - switches, objects),
        "MOTP": _over(counts["overlap"], tp),
        "MODA": _over(tp - fp, objects),
        "sMOTA": _over(counts["overlap"] - fp - switches, objects),
        "MOTAL": _over(tp - fp - np.log10(np.maximum(switches, 1)), objects),
        "CLR_Re": _over(tp, objects),
        "CLR_Pr": _over(tp, boxes),
        "CLR_F1": _over(tp, (objects + boxes) / 2),
        **{f"{name}R": _over(each, ids) for name, each in lives.items()},
        "FP_per_frame": _over(fp, counts["CLR_Frames"]),
        "CLR_TP": tp,
        "CLR_FN": objects - tp,
        "CLR_FP": fp,
        **{name: counts[name] for name in ("IDSW", "Frag", "CLR_Frames")},
        **lives,
        "IDF1": _over(idtp, (objects + boxes) / 2),
        "IDR": _over(idtp, objects),
        "IDP": _over(idtp, boxes),
        "IDTP": idtp,
        "IDFN": objects - idtp,
        "IDFP": boxes - idtp,
        **{name: counts[name] for name in ("Dets", "GT_Dets", "IDs", "GT_IDs")},
    }


def video_figures(counts: Counts) -> dict[str, np.ndarray]:
    """Give the figures of single videos, which TrackEval sets apart where a side is empty."""
    is_empty, found = ~has_both_sides(counts), figures(counts)
    for name, values in found.items():
        if values.dtype.kind == "f":
            found[name] = np.where(is_empty, name in ("LocA", "LocA(0)", "MLR"), values)
    return found


def has_both_sides(counts: Counts) -> np.ndarray:
    return (counts["GT_Dets"] > 0) & (counts["Dets"] > 0)


def as_rows(columns: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(each.tolist() for each in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def hota_without_errors(counts: Counts) -> tuple[float, float]:
    """Give one row's HOTA had every box been right, and had every id been right.

    DetA against AssA cannot tell which matters more, since a missed box lowers both.
    """
    tp = counts["TP"][0]
    right_ids = by_level(counts)["DetA"][0] * _over(counts["right_ids"][0], tp)
    right_boxes = _over(counts["right_boxes"][0], tp[HALF_LEVEL])
    return float(np.sqrt(right_boxes)), float(np.sqrt(right_ids).mean())
