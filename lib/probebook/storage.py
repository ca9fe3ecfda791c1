"""The cache folder, cache keys, and writes that are either whole or absent."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import platformdirs


def cache_folder(name: str) -> Path:
    """A folder under `$PROBEBOOK_CACHE`, or else under the user's cache folder."""
    return Path(os.environ.get("PROBEBOOK_CACHE") or platformdirs.user_cache_dir("probebook"), name)


def digest(value: Any) -> str:
    """SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Write so that a reader, or a run that follows a kill, never sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
