"""Names the store that a job's ranks meet at, alike however each of them reaches it.

Host names and mount points differ between a job's machines, so only a port or a file's name counts.
"""

import hashlib
import os
import urllib.parse
from typing import Any

UNKNOWN = 0


def key_of(*parts: object) -> int:
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8)
    return int.from_bytes(digest.digest(), "little")


def of_url(init_method: str) -> int:
    url = urllib.parse.urlparse(init_method)
    if url.scheme == "file":
        return key_of(os.path.basename(url.path))
    port = os.environ.get("MASTER_PORT", "") if url.scheme == "env" else url.netloc
    port = port.rpartition(":")[2]
    return key_of(int(port)) if port.isdecimal() else UNKNOWN


def of_store(store: Any) -> int:
    store = getattr(store, "_underlying_non_prefix_store", store)
    if hasattr(store, "port"):
        return key_of(store.port)
    return key_of(os.path.basename(store.path)) if hasattr(store, "path") else UNKNOWN
