"""Find a model's files, on the hub or in a folder, and pin the version of them that is meant."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from transformers.dynamic_module_utils import get_relative_import_files
from transformers.utils import cached_file

from probebook.disk import file_digest

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHT_SUFFIXES = (".safetensors", ".bin")
# Of each list, the first file that exists is loaded.
_WEIGHTS = (
    (
        "model.safetensors",
        "model.safetensors.index.json",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
    ),
    ("adapter_model.safetensors", "adapter_model.bin"),
)
# The configs, templates and vocabularies that transformers and peft look for.
_SETTINGS = re.compile(
    r"((adapter|generation|tokenizer|preprocessor|processor)_)?config\.json"
    r"|(tokenizer|special_tokens_map|added_tokens|tekken|emoji|normalizer|byte_maps)\.json"
    r"|chat_template\.(jinja|json)|(\w+_)?vocab(-\w+)?\.(json|txt)|(merges|dict)\.txt"
    r"|.*\.(model|spm|codes|tiktoken|tokenizer)"
)
# Before version 4 of the activation file, every file with one of these counted in the revision.
_LEGACY_SUFFIXES = (".json", ".model", ".txt", ".py", ".jinja")

# A file's name, its size and the time when it was last written.
FileStat = tuple[str, int, int]


@dataclass(frozen=True)
class Location:
    """The files of one model or adapter, at one version.

    Attributes:
        name: What messages and activation files call it.
        path: The hub name or the absolute folder, for `from_pretrained`.
        revision: The commit on the hub, or a hash of the files that are loaded from the folder.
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
            digests = {file: file_digest(file) for file in _model_files(folder)}
            return cls(folder.name, str(folder), _hash_files(digests), file_stats)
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

    def is_at(self, revision: str) -> bool:
        """Tell whether these are the files that a stored revision names.

        An earlier release also hashed files that are not loaded. Some of those may have come later,
        so they are left out one by one, the newest first.
        """
        if revision == self.revision or self.file_stats is None:
            return revision == self.revision
        loaded = _model_files(Path(self.path))
        digests = {file: file_digest(file) for file in _legacy_files(Path(self.path))}
        others = sorted(digests.keys() - set(loaded), key=lambda file: file.stat().st_mtime_ns)
        while others and _hash_files(digests) != revision:
            del digests[others.pop()]
        return _hash_files(digests) == revision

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
    """List the files of a folder that loading its model, adapter and tokenizer reads."""
    files = {file for file in folder.iterdir() if _SETTINGS.fullmatch(file.name) and file.is_file()}
    for names in _WEIGHTS:
        files.update([folder / name for name in names if (folder / name).is_file()][:1])
    # A config or an index may give the weights any name, and a config may name code.
    for listing in [file for file in files if file.name.endswith(("config.json", ".index.json"))]:
        content = json.loads(listing.read_bytes())
        names = (content.get("transformers_weights"), *content.get("weight_map", {}).values())
        files.update(folder / name for name in names if name)
        for module in re.findall(r'"(\w+)\.\w+"', json.dumps(content.get("auto_map"))):
            code = folder / f"{module}.py"
            if code.is_file():
                files.update([code, *map(Path, get_relative_import_files(code))])
    return sorted(file for file in files if file.is_file())


def _legacy_files(folder: Path) -> list[Path]:
    """List the files that an earlier release would hash."""
    weights = {*folder.glob("*model*"), *_model_files(folder)}
    files = [file for file in weights if file.suffix in _WEIGHT_SUFFIXES]
    files += [file for file in folder.iterdir() if file.suffix in _LEGACY_SUFFIXES]
    return [file for file in files if file.is_file()]


def _file_stats(folder: Path) -> list[FileStat]:
    """Describe the weights and configs. A user's own notes beside them are free to change."""
    return [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns)
        for file in _model_files(folder)
        if file.suffix in _WEIGHT_SUFFIXES or file.name.endswith("config.json")
    ]


def _hash_files(digests: dict[Path, str]) -> str:
    """Return the SHA-256 of the names of some files and of the digests of their contents."""
    total = hashlib.sha256()
    for file in sorted(digests):
        total.update(file.name.encode() + bytes.fromhex(digests[file]))
    return total.hexdigest()
