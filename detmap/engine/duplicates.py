"""Remove objects that are exact copies, as Ultralytics does when it reads labels."""

from dataclasses import replace

import numpy as np

from detmap.data import Dataset


def without_duplicate_objects(dataset: Dataset) -> Dataset:
    """Keep the first of the objects that have the same image, class, box and shape."""
    objects = dataset.objects
    records = np.column_stack([objects.image, objects.label, objects.boxes])
    _, group, counts = np.unique(records, axis=0, return_inverse=True, return_counts=True)
    group, seen, copies = group.reshape(-1), set(), []
    for row in np.flatnonzero(counts[group] > 1).tolist():
        key = (group[row], *(column[row].tobytes() for column in objects.shapes.values()))
        if key in seen:
            copies.append(row)
        seen.add(key)
    if not copies:
        return dataset
    return replace(dataset, objects=objects.take(np.delete(np.arange(len(objects)), copies)))
