"""Write COCO results as a folder of shards, and compare figures bit for bit."""

import json

import numpy as np


def write_shards(folder, results, count=4, suffix=".jsonl"):
    """Consecutive runs of the records, so that the folder holds them in the same order."""
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(results)), count)):
        path, records = folder / f"part-{number:03}{suffix}", [results[row] for row in rows]
        if suffix == ".parquet":
            import pyarrow.parquet

            table = pyarrow.Table.from_pylist(results).take(rows)
            pyarrow.parquet.write_table(table, path)
        else:
            path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return folder


def assert_same_figures(found, expected):
    for name in ("stats", "precision", "recall", "scores"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)
    assert found.to_dict() | {"warnings": []} == expected.to_dict() | {"warnings": []}
    np.testing.assert_array_equal(found.curve(), expected.curve())
    # A cluster's warnings name the block of images that gave them.
    assert str(found).partition("\n\nwarning [")[0] == str(expected).partition("\n\nwarning [")[0]
