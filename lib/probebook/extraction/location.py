"""Find a model's files, on the hub or in a folder, and pin the version of them that is meant."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from transformers.utils import cached_file

from probebook.disk import file_digest

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHT_SUFFIXES = (".safetensors", ".bin")
_OTHER_SUFFIXES = (".json", ".model", ".txt", ".py", ".jinja")

# A file's name, its size and the time when it was last written.
FileStat = tuple[str, int, int]


@dataclass(frozen=True)
class Location:
    """The files of one model or adapter, at one version.

    Attributes:
        name: What messages and activation files call it.
        path: The hub name or the absolute folder, for `from_pretrained`.
        revision: The commit on the hub, or a hash of the folder's files.
        file_stats: For a folder, its weights and configs as they were when the hash was taken.
    """

    name: str
    path: str
    revision: str
    file_stats: list[FileStat] | None = None

    @classmethod
    def find(cls, name: str | Path, revision: str | None) -> "Location":
        """Find the folder of this name, or else the hub's model at a branch, tag or commit."""
        if Path(name).is_dir():
            folder = Path(name).resolve()
            file_stats = _file_stats(folder)
            return cls(folder.name, str(folder), _hash_files(folder), file_stats)
        try:
            file = cached_file(str(name), "config.json", revision=revision)
        except OSError as no_config:
            try:
                file = cached_file(str(name), ADAPTER_CONFIG, revision=revision)
            except OSError:
                raise no_config from None
        # An adapter has no config.json, for which transformers may return None and not raise.
        file = file or cached_file(str(name), ADAPTER_CONFIG, revision=revision)
        # A hub file is cached in a folder named after its commit. With that as the revision, the
        # config, tokenizer and weights all come from one commit, even if the branch moves.
        return cls(str(name), str(name), Path(file).parent.name)

    def read_json(self, file_name: str) -> dict[str, Any] | None:
        """Read one of its JSON files, or return None if it has no such file."""
        if Path(self.path).is_dir():
            file = Path(self.path, file_name)
            return json.loads(file.read_bytes()) if file.is_file() else None
        try:
            downloaded = hf_hub_download(self.path, file_name, revision=self.revision)
        except EntryNotFoundError:  # Also when the hub is out of reach, and the file is not cached.
            return None
        return json.loads(Path(downloaded).read_bytes())

    @property
    def holds_whole_model(self) -> bool:
        """Whether it is a folder with a config, and with weights that are not an adapter's."""
        names = [name for name, _, _ in self.file_stats or ()]
        weights = [name for name in names if name.endswith(_WEIGHT_SUFFIXES)]
        return "config.json" in names and any(not name.startswith("adapter_") for name in weights)

    @property
    def has_changed(self) -> bool:
        """Whether it is a folder that was written to after it was hashed, as training does."""
        return self.file_stats is not None and self.file_stats != _file_stats(Path(self.path))


def _model_files(folder: Path) -> list[Path]:
    """List the files of a folder that transformers can read."""
    files = set()
    for path in folder.iterdir():
        is_weights = path.suffix in _WEIGHT_SUFFIXES and "model" in path.name
        if is_weights or path.suffix in _OTHER_SUFFIXES:
            files.add(path)
    # A config or an index may give the weights any name.
    for listing in [*folder.glob("config.json"), *folder.glob("*.index.json")]:
        content = json.loads(listing.read_bytes())
        names = [content.get("transformers_weights"), *content.get("weight_map", {}).values()]
        files.update(folder / name for name in names if name)
    return sorted(path for path in files if path.is_file())


def _file_stats(folder: Path) -> list[FileStat]:
    """Describe the weights and configs. A user's own notes beside them are free to change."""
    return [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns)
        for file in _model_files(folder)
        if file.suffix in _WEIGHT_SUFFIXES or file.name.endswith("config.json")
    ]


def _hash_files(folder: Path) -> str:
    """Return the SHA-256 of the names and contents of a model's files."""
    total = hashlib.sha256()
    for path in _model_files(folder):
        total.update(path.name.encode() + bytes.fromhex(file_digest(path)))
    return total.hexdigest()
