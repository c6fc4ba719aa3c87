"""Plain data and arrays as one run of bytes, which `unpack.js` reads."""

import json
import math
from typing import Any

import numpy as np

_KINDS = ("float32", "float64", "int32", "uint8")


def pack(tree: Any) -> bytes:
    """Dicts, lists, text, numbers and arrays. A number that is not finite arrives as null.

    An array arrives flat, as a typed array, and `bytes` as a Uint8Array.
    """
    blocks: list[bytes] = []
    size = 0

    def plain(node: Any) -> Any:
        nonlocal size
        if isinstance(node, bytes):
            node = np.frombuffer(node, np.uint8)
        if isinstance(node, np.ndarray):
            if node.dtype.name not in _KINDS:
                node = node.astype(np.int32 if node.dtype.kind in "biu" else np.float64)
            entry = {"$array": node.dtype.name, "offset": size, "length": node.size}
            blocks.append(node.tobytes() + bytes(-node.nbytes % 8))
            size += len(blocks[-1])
            return entry
        if isinstance(node, dict):
            return {key: plain(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [plain(value) for value in node]
        if isinstance(node, np.generic):
            node = node.item()
        return None if isinstance(node, float) and not math.isfinite(node) else node

    header = json.dumps(plain(tree), separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return b"".join([len(header).to_bytes(8, "little"), header, *blocks])
