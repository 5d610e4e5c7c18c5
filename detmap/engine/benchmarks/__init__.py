"""Benchmarks whose rules are not the engine's. Each module has `score(dataset, protocol)`.

They keep every row of the dataset. What a benchmark removes is marked as not scored, and a class
that the caller left out stays as an unlisted one, since it can still bear on the others.
"""
