"""From a dataset to its metrics: selection, matching, ranking and average precision."""
