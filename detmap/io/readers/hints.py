"""The warning for a benchmark's own labels under rules that treat some of them differently."""

import numpy as np

from detmap.protocols import Protocol
from detmap.utils import InputWarning


def hint(
    benchmark: str, source: str, protocol: Protocol, count: int | np.integer, objects: str
) -> tuple[InputWarning, ...]:
    """`count` is how many `objects` the benchmark has rules of its own for."""
    preset = benchmark.lower()
    if not count or (protocol.benchmark or "").startswith(preset):
        return ()
    message = (
        f"{source} looks like {benchmark}, which has its own rules for {objects} "
        f"({count:,} here). The figures under {protocol.name} are not comparable with the "
        f"benchmark's. For those, give --protocol {preset}."
    )
    return (InputWarning(f"looks-like-{preset}", message),)
