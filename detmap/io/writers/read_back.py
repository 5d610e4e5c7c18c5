"""Read what a writer made before it is saved, so that no loss goes unnamed.

The writers name the losses that they know of. This finds those that depend on the data, such as a
box of four zeros, which in a table means no box.
"""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping

import numpy as np

from detmap.data import Annotations
from detmap.data.options import Options, Side
from detmap.io import read_side
from detmap.io.writers.export import Export, Written
from detmap.utils import InputError
from detmap.utils.output import as_bytes


def differences(export: Export, written: Written) -> list[str]:
    """How the output would be misread, as phrases that complete "detmap would read it"."""
    rows = np.arange(len(export.table)) if written.rows is None else written.rows
    if not len(rows):
        return []
    side: Side = "gt" if export.table.scores is None else "dt"
    options = Options.of({"iou_type": written.iou_type})._replace(sigmas=export.sigmas)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, f"output{written.suffix}")
        _save(written.content, path)
        try:
            read = read_side(path, side, options)
        except InputError as error:
            return [f"with an error: {str(error).replace(path, 'the output').rstrip('.')}"]
    return [*_differences(export, written, rows, read)]


def _save(content: str | Mapping[str, str], path: str) -> None:
    if isinstance(content, str):
        with open(path, "wb") as file:
            file.write(as_bytes(content))
    else:  # a zip is read as a folder, and is far quicker to write
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in content.items():
                archive.writestr(f"output/{name}", as_bytes(text))


def _differences(
    export: Export, written: Written, rows: np.ndarray, read: Annotations
) -> Iterator[str]:
    table, is_dt = export.table.take(rows), export.table.scores is not None
    counts = {
        "detections" if is_dt else "objects": (len(table), len(read.table)),
        "classes": (len(np.unique(table.label)), len(np.unique(read.table.label))),
        "images": (len(np.unique(table.image)), len(np.unique(read.table.image)))
        if is_dt
        else (len(export.images.ids), len(read.images.ids)),
    }
    for noun, (meant, found) in counts.items():
        if found != meant:
            yield f"with {found:,} {noun} rather than {meant:,}"
    if read.normalized != written.in_fractions:
        yield f"in {'fractions of the image' if read.normalized else 'pixels'}"
    elif written.keeps_boxes and len(table) == len(read.table):
        ours, theirs = (np.sort(each.boxes_as("xyxy"), axis=0) for each in (table, read.table))
        if not np.allclose(ours, theirs, rtol=1e-9, atol=0):
            yield "with other boxes"
