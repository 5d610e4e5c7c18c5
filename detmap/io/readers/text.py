"""A text file per image, with a line per object: pixels, or YOLO's fractions."""

import functools
import itertools
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from detmap.data import DIFFICULT, Annotations, Images, Origin, Table
from detmap.data.options import Options, Side
from detmap.io.folders import FOUR_NUMBERS, LabelFiles, label_files, skipped
from detmap.io.names import is_yaml, number_labels, read_names, read_yaml, with_names
from detmap.io.readers.extra_fields import (
    empty_masks,
    refuse_class_last,
    without_leading_number,
    without_track_ids,
)
from detmap.io.readers.layouts import NumberFields, TextOptions, interpret, score_position
from detmap.io.readers.poses import keypoint_shape, with_sigmas
from detmap.native import Flags, Floats, Indices, Ints
from detmap.parsing import is_file, read_utf8
from detmap.parsing.lines import Lines
from detmap.parsing.tokenizer import BLANKS, EMPTY, WHOLE, WORD
from detmap.utils import InputError, InputWarning
from detmap.utils.progress import track

FIRST_LINE = re.compile(rb"\S[^\r\n]*")


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    names = options.dt_names if side == "dt" and options.dt_names is not None else options.names
    settings = read_yaml(str(names)) if is_yaml(names) else {}
    shape = keypoint_shape(settings, str(names))
    request = TextOptions(files.source, side, options, options.format(side) or "text", shape)
    annotations = read_files(files, request)
    if side == "gt":
        annotations = with_sigmas(annotations, settings, str(names), options)
    if files.class_list and names is None and annotations.classes.names is None:
        return _with_class_list(annotations, files.class_list)
    beside = os.path.join(files.source, "data.yaml")  # as `detmap convert` writes it
    is_unnamed = side == "dt" and names is None and annotations.classes.names is None
    if is_unnamed and is_file(beside) and "names" in read_yaml(beside):
        return _with_class_list(annotations, beside)
    return annotations


def _with_class_list(side: Annotations, path: str) -> Annotations:
    """Indices can be scored without names, so a list in another encoding is passed over."""
    try:
        read_utf8(path)
    except InputError as error:
        note = InputWarning("class-list-not-read", f"{error} The classes keep their numbers.")
        return side._replace(notes=(*side.notes, note))
    return with_names(side, read_names(path), path)


def read_lines(paths: Sequence[str]) -> Lines:
    """Fields are parted by blanks, unless the first line has commas or semicolons for that."""
    contents = [read_utf8(path) for path in track(paths, "reading")]
    first_lines = (match[0] for each in contents if (match := FIRST_LINE.search(each)))
    sample = next(filter(FOUR_NUMBERS.search, itertools.islice(first_lines, 100)), b"")
    if sample.count(b";") >= 4:
        return Lines(paths, contents, ord(";"))
    if sample.count(b",") >= 4 and (b", " in sample or len(sample.split()) < 5):
        return Lines(paths, contents, ord(","))
    return Lines(paths, contents, BLANKS)


def read_files(files: LabelFiles, request: TextOptions) -> Annotations:
    lines = read_lines(files.paths)
    is_prose = _drop_prose(lines, len(files.paths))
    notes = files.notes
    if is_prose.any():
        prose = list(itertools.compress(files.paths, is_prose))
        notes += (skipped(files.source, prose, "without a line of numbers"),)
    stop, is_marked = _strip_difficult(lines)
    label_end = end_of_name(lines, stop)
    numbers = NumberFields(lines, label_end + 1, stop - label_end - 1)
    refuse_class_last(numbers, request)
    is_number = (label_end == lines.first) & (lines.kinds[lines.first] >= WHOLE)
    lines.refuse(
        is_number & (lines.values[lines.first] != lines.values[lines.first].round()),
        "a line starts with its class, which is a name or a whole number.",
    )
    place, line_count, positions = lines.locator(), len(lines), None
    if (is_empty := empty_masks(numbers, request)).any():
        message = (
            f"{place(int(is_empty.argmax()))}: the mask is empty, so the line has no outline and "
            f"was left out ({np.count_nonzero(is_empty):,} in all)."
        )
        notes += (InputWarning("skipped-shapes", message),)
        positions = np.flatnonzero(~is_empty).astype(np.int32)
        lines.keep(positions)
        numbers = NumberFields(lines, numbers.first[positions], numbers.counts[positions])
        label_end, is_marked = label_end[positions], is_marked[positions]
    numbers, track_ids = without_track_ids(without_leading_number(numbers, request), request)
    parsed = interpret(numbers, request)
    label, classes = number_labels(*lines.texts(lines.first, label_end))
    is_difficult = is_marked if parsed.difficult is None else is_marked | parsed.difficult
    table = Table(
        (np.cumsum(~is_prose, dtype=np.int32) - 1)[lines.files()],
        label,
        parsed.boxes,
        parsed.box_format,
        parsed.scores,
        flags=is_difficult * np.uint8(DIFFICULT) if request.side == "gt" else None,
        position=positions,
        shapes=parsed.shapes,
    )
    origin = Origin(
        files.source,
        "yolo" if parsed.normalized else "text",
        place,
        functools.partial(_attributes, track_ids, positions, line_count),
        class_numbers="index" if parsed.normalized else "any",
        score_position=score_position(request, parsed.normalized),
    )
    images = Images(list(itertools.compress(files.images, ~is_prose)))
    notes += parsed.notes
    return Annotations(origin, images, classes, table, parsed.normalized, notes=notes)


def _attributes(
    track_ids: Floats | None, positions: Indices | None, line_count: int
) -> dict[str, list[int | None]]:
    if track_ids is None:
        return {}
    ids = np.full(line_count, np.nan)
    ids[slice(None) if positions is None else positions] = track_ids
    return {"track_id": [int(each) if math.isfinite(each) else None for each in ids.tolist()]}


def _drop_prose(lines: Lines, file_count: int) -> Flags:
    """Leave out files in which every line is mostly words, where there are others. Flag them."""
    words = lines.count(lines.kinds == WORD)
    is_wordy = 2 * words > lines.stop - lines.first
    if is_wordy.all() or not is_wordy.any():
        return np.zeros(file_count, bool)
    is_wordy &= lines.stop - lines.first - words < 4
    files = lines.files()
    is_prose = np.bincount(files, minlength=file_count) > 0
    is_prose[files[~is_wordy]] = False
    lines.keep(~is_prose[files])
    return is_prose


def _strip_difficult(lines: Lines) -> tuple[Ints, Flags]:
    """Each line's end without a trailing separator or "difficult", and which lines have that."""
    stop = lines.stop - (lines.kinds[lines.stop - 1] == EMPTY)
    is_marked = lines.kinds[stop - 1] == WORD
    codes, words = lines.texts(stop[is_marked] - 1, stop[is_marked] - 1)
    is_marked[is_marked] = np.array([word.lower() == "difficult" for word in words], bool)[codes]
    return stop - is_marked, is_marked


def end_of_name(lines: Lines, stop: Ints) -> Ints:
    """The last field of the name that starts each line. A name may have spaces in it."""
    words = np.append(-1, np.flatnonzero(lines.kinds <= WORD))
    end = np.maximum(words[words.searchsorted(stop) - 1], lines.first)
    is_long = end > lines.first
    if is_long.any():
        decimals = np.flatnonzero((lines.kinds > WHOLE) | (lines.kinds == EMPTY))
        has_decimal = decimals.searchsorted(end, "right") > decimals.searchsorted(lines.first + 1)
        spells_nan = np.zeros(len(end), bool)
        codes, last_words = lines.texts(end[is_long], end[is_long])
        is_nan = [word.lower().lstrip("+-") in ("nan", "inf", "none") for word in last_words]
        spells_nan[is_long] = np.array(is_nan, bool)[codes]
        lines.refuse(
            is_long & (has_decimal | spells_nan | (end == stop - 1)),
            lambda line: (
                f"expected a name and then numbers, but {lines.text(end[line])!r} is not "
                "a finite number. If the line is a header or a title, start it with #."
            ),
        )
    return end
