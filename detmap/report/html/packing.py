"""The page's data as JSON, with each array compressed. explorer/src/model/data.ts unpacks it."""

import base64
import json
import zlib
from typing import Any

import numpy as np

from detmap.native import parallel_map


def pack(array: np.ndarray) -> dict[str, str]:
    """The first bytes of all values, then the second, and so on: such planes deflate well."""
    values = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    planes = values.view(np.uint8).reshape(-1, values.itemsize).T
    # Columns have few repeated strings, so the search for them would cost time and save nothing.
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    deflated = deflater.compress(planes.tobytes()) + deflater.flush()
    return {"dtype": array.dtype.name, "planes": base64.b64encode(deflated).decode()}


def script_json(document: Any) -> str:
    """JSON that can stand inside a script element, whatever its names hold."""
    arrays: list[np.ndarray] = []
    json.dumps(document, default=arrays.append)
    packed = dict(zip(map(id, arrays), parallel_map(pack, arrays), strict=True))
    text = json.dumps(
        document, default=lambda array: packed[id(array)], separators=(",", ":"), allow_nan=False
    )
    return text.replace("<", "\\u003c")
