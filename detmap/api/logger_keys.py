"""Name figures so that experiment loggers accept them.

MLflow sets the limits. Its keys hold only letters, digits, spaces and `_-./`, and its file store
keeps each as a path, so that no key may also be the folder of another.
"""

import re
import zlib
from collections.abc import Mapping
from typing import Any

ACCEPTED = re.compile(r"[\w. -]*[\w-]")  # Windows drops a file name's last dots and spaces
CHECKSUM = re.compile(r"--[0-9a-f]{8}\Z")
MAX_BYTES = 200  # of a name, which leaves room for a prefix in MLflow's 250 characters
STEM_LENGTH = 45  # characters, which with the checksum stay within MAX_BYTES


def flat_figures(
    mean_ap: float, summary: Mapping[str, float], per_class: Mapping[str, Mapping[str, Any]]
) -> dict[str, float]:
    """Put a result's figures under the keys that `BaseResult.scalars` describes."""
    figures = {"mAP": mean_ap}
    for name, value in summary.items():
        if name != "AP":
            figures[key_part(re.sub(r"@(?=\d+\Z)", "_", name))] = value
        elif value != mean_ap:  # a derived protocol may call another figure AP
            figures["AP_overall"] = value
    taken = set(figures)
    for name, row in per_class.items():
        part = key_part(name)
        for figure, value in row.items():
            if isinstance(value, float):
                folder = f"{figure}_per_class" if figure in taken else figure
                figures[f"{folder}/{part}"] = value
    return figures


def key_part(name: str) -> str:
    """Give the name itself if loggers accept it, or else its words and a checksum.

    The checksum keeps "C+" apart from "C#". Unlike a counter, it does not depend on which other
    classes occur, so a class keeps its key from one epoch to the next.
    """
    encoded = name.encode(errors="surrogatepass")
    if ACCEPTED.fullmatch(name) and len(encoded) <= MAX_BYTES and not CHECKSUM.search(name):
        return name
    words = "_".join(re.findall(r"[^\W_]+", name))
    return f"{words[:STEM_LENGTH]}--{zlib.crc32(encoded):08x}"
