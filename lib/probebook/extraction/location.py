"""Where a model's files are, on the hub or in a folder, and which version of them is meant."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from probebook.disk import file_digest

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = (".safetensors", ".bin")


@dataclass(frozen=True)
class Location:
    """`revision` is a hub model's commit, or a hash of a folder's files."""

    name: str
    path: str
    revision: str
    stamps: list[tuple[str, int, int]] | None = None

    @classmethod
    def find(cls, name: str | Path, revision: str | None) -> "Location":
        if Path(name).is_dir():
            folder = Path(name).resolve()
            stamps = _stamps(folder)
            return cls(folder.name, str(folder), _hash_files(folder), stamps)
        try:
            file = cached_file(str(name), "config.json", revision=revision)
        except OSError:
            if not (file := _optional(str(name), ADAPTER_CONFIG, revision)):
                raise
        # A hub file is cached under its commit, so the config, tokenizer and weights all come
        # from that commit even if the branch moves meanwhile.
        file = file or cached_file(str(name), ADAPTER_CONFIG, revision=revision)
        return cls(str(name), str(name), Path(file).parent.name)

    def read(self, file_name: str) -> dict[str, Any] | None:
        """One of its JSON files, if it has that file."""
        file = _optional(self.path, file_name, self.revision)
        return json.loads(Path(file).read_bytes()) if file else None

    @property
    def is_whole_folder(self) -> bool:
        """Whether it is a folder with a config, and weights that are not an adapter's."""
        names = [name for name, *_ in self.stamps or ()]
        return "config.json" in names and any(
            name.endswith(_WEIGHTS) and not name.startswith("adapter_") for name in names
        )

    @property
    def has_changed(self) -> bool:
        """Whether a folder was written to after its revision was taken, as training does."""
        return self.stamps is not None and self.stamps != _stamps(Path(self.path))


def _optional(path: str, file_name: str, revision: str | None) -> str | None:
    if Path(path).is_dir():
        return str(file) if (file := Path(path, file_name)).is_file() else None
    return cached_file(
        path,
        file_name,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )


def _files(folder: Path) -> list[Path]:
    """Those that transformers can read. A config or an index may give the weights any name."""
    named = set()
    for listing in [*folder.glob("config.json"), *folder.glob("*.index.json")]:
        content = json.loads(listing.read_bytes())
        named |= {content.get("transformers_weights"), *content.get("weight_map", {}).values()}
    usual = {
        path
        for path in folder.iterdir()
        if (path.suffix in _WEIGHTS and "model" in path.name)
        or path.suffix in (".json", ".model", ".txt", ".py", ".jinja")
    }
    return sorted(filter(Path.is_file, usual | {folder / name for name in named if name}))


def _stamps(folder: Path) -> list[tuple[str, int, int]]:
    """Of the weights and their configs only: a user's own notes may lie beside them."""
    files = (f for f in _files(folder) if f.suffix in _WEIGHTS or f.name.endswith("config.json"))
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _hash_files(folder: Path) -> str:
    total = hashlib.sha256()
    for path in _files(folder):
        total.update(path.name.encode() + bytes.fromhex(file_digest(path)))
    return total.hexdigest()
