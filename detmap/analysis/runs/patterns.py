"""Find the files of models, test sets and seeds, from paths with placeholders."""

import glob
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from detmap.utils import InputError, InputWarning, first_few

PLACEHOLDER = re.compile(r"\{(\w*)\}|\*")
FIELDS = ("model", "seed", "set")
MISSING_RUNS = "missing-runs"
ONLY_MODEL, ONLY_SET = "model", "test"  # the names of those that a pattern leaves out


class RunKey(NamedTuple):
    model: str
    seed: str  # "" where the pattern has none
    set: str

    def __str__(self) -> str:
        return f"{self.model}{f' seed {self.seed}' if self.seed else ''} on {self.set}"


class Layout(NamedTuple):
    ground_truth: dict[str, str]  # each set's path
    runs: dict[RunKey, str]
    left_out: list[str]  # sets that have a ground truth and no run
    empty_folders: list[str]  # of a model or a seed, as a job that crashed leaves
    warnings: list[InputWarning]


class _Pattern:
    def __init__(self, given: object, fields: Iterable[str], what: str) -> None:
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"{what} must be a path with placeholders, got {type(given).__name__}")
        self.text = os.path.expanduser(given).replace(os.sep, "/").rstrip("/")
        self._pieces = PLACEHOLDER.split(self.text)  # a literal, a field or None, a literal...
        self.fields = {each for each in self._pieces[1::2] if each is not None}
        if unknown := sorted(self.fields - {*fields}):
            known = ", ".join(f"{{{each}}}" for each in fields)
            raise InputError(f"{self.text}: {what} cannot have {{{unknown[0]}}}, only {known}")

    def paths(self) -> list[str]:
        found = glob.glob("*".join(map(glob.escape, self._pieces[::2])))
        if not found:
            raise InputError(f"nothing fits {self.text}")
        return sorted(path.replace(os.sep, "/") for path in found)

    def folders_without(self, files: list[str]) -> list[str]:
        """Find the innermost folders of a model or a seed that hold none of these files."""
        parts, found = self.text.split("/"), []
        for depth, part in enumerate(parts[:-1], 1):
            if "{model}" in part or "{seed}" in part:
                literals = PLACEHOLDER.split("/".join(parts[:depth]))[::2]
                found += glob.glob("*".join(map(glob.escape, literals)) + "/")
        folders = sorted(each.replace(os.sep, "/") for each in found)
        held = [*files, *folders]
        return [
            each
            for each in folders
            if not any(own.startswith(each) and own != each for own in held)
        ]

    def values(self, path: str, known_set: str | None = None) -> dict[str, str] | None:
        """Give each field's text in a path. Where two could split it, the model takes the most."""
        parts, seen = [], set()
        for at, piece in enumerate(self._pieces):
            if at % 2 == 0:
                parts.append("/+".join(map(re.escape, re.split("/+", piece))))
            elif piece is None or piece in seen:
                parts.append("[^/]*" if piece is None else f"(?P={piece})")
            else:
                free = "[^/]+" if piece == "model" else "[^/]+?"
                own = re.escape(known_set) if piece == "set" and known_set else free
                parts.append(f"(?P<{piece}>{own})")
                seen.add(piece)
        found = re.fullmatch("".join(parts), path)
        return None if found is None else found.groupdict()


def find_layout(gt_pattern: object, dt_pattern: object) -> Layout:
    """Pair each run with its ground truth. One without {set} serves every set."""
    gt = _Pattern(gt_pattern, ["set"], "the ground truth's pattern")
    dt = _Pattern(dt_pattern, FIELDS, "the detections' pattern")
    if not dt.fields or "set" in gt.fields - dt.fields:
        needed = "{set}" if gt.fields else "{model}, {seed} or {set}"
        raise InputError(
            f"{dt.text} needs {needed}, as in 'runs/{{model}}/seed{{seed}}/{{set}}.json'. Quote "
            "each pattern, so that the shell leaves it whole."
        )
    sets: dict[str, str] = {}
    for path in gt.paths():
        if (values := gt.values(path)) is not None:
            _add(sets, values.get("set", ONLY_SET), path, gt)
    known = sorted(sets, key=len, reverse=True) if gt.fields else [None]
    runs: dict[RunKey, str] = {}
    strays = []
    for path in dt.paths():
        if any(os.path.samefile(path, each) for each in sets.values() if _same_name(path, each)):
            continue
        readings = (dt.values(path, each) for each in known if each is None or each in path)
        if (values := next(filter(None, readings), None)) is not None:
            key = (
                values.get("model", ONLY_MODEL),
                values.get("seed", ""),
                values.get("set", ONLY_SET),
            )
            _add(runs, RunKey(*key), path, dt)
        elif dt.values(path):
            strays.append(path)
    if not runs:
        raise InputError(
            f"no file that fits {dt.text} is of a set that {gt.text} has ({first_few(sets, 3)})"
        )
    scored = in_natural_order({key.set for key in runs})
    paths = {name: sets[name if gt.fields else ONLY_SET] for name in scored}
    left_out = in_natural_order(sets.keys() - paths.keys()) if gt.fields else []
    message = f"These runs have no ground truth that fits {gt.text}: {first_few(strays, 10, str)}."
    warnings = [InputWarning("runs-without-labels", message)] if strays else []
    empty = dt.folders_without([*runs.values(), *strays, *sets.values()])
    return Layout(paths, runs, left_out, empty, warnings)


def _same_name(path: str, other: str) -> bool:
    return path.rpartition("/")[2] == other.rpartition("/")[2]


def _add(found: dict, key: object, path: str, pattern: _Pattern) -> None:
    if (other := found.setdefault(key, path)) != path:
        raise InputError(
            f"both {other} and {path} fit {pattern.text} as {key}. Narrow the pattern."
        )


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort names with their numbers by value, so that seed 10 follows seed 9."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", name.casefold())
        return [int(part) if at % 2 else part for at, part in enumerate(parts)], name

    return sorted(names, key=key)
