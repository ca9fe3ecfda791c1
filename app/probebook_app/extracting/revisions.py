"""Give a model in a folder a revision, as the hub does: a hash of the files that are loaded.

Activation files, saved probes and the cache name their model by it.
"""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from transformers.dynamic_module_utils import get_relative_import_files

from probebook.disk import file_digest
from probebook.extraction.location import WEIGHTS, Location

_WEIGHT_SUFFIXES = (".safetensors", ".bin")
# Of each list, the first file that exists is loaded.
_WEIGHTS = (WEIGHTS, ("adapter_model.safetensors", "adapter_model.bin"))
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
class HashedLocation(Location):
    """A `Location` whose revision, if it is a folder, is a hash of its files.

    Attributes:
        file_stats: For a folder, its weights and configs as they were when the hash was taken.
    """

    file_stats: list[FileStat] | None = None

    @classmethod
    def find(cls, name: str | Path, revision: str | None) -> Self:
        """Find a model as `Location` does, and hash it if it is a folder."""
        found = super().find(name, revision)
        if found.revision:
            return found
        folder = Path(found.path)
        file_stats = _file_stats(folder)
        digests = {file: file_digest(file) for file in _model_files(folder)}
        return replace(found, revision=_hash_files(digests), file_stats=file_stats)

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
