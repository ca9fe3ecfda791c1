"""Find a model's files, on the hub or in a folder, and pin the hub's to one commit."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from transformers.utils import cached_file

ADAPTER_CONFIG = "adapter_config.json"
# transformers loads the first of these that exists.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Location:
    """The files of one model or adapter, at one version.

    Attributes:
        name: What messages and activation files call it.
        path: The hub name or the absolute folder, for `from_pretrained`.
        revision: The commit on the hub. A folder has none.
    """

    name: str
    path: str
    revision: str

    @classmethod
    def find(cls, name: str | Path, revision: str | None) -> Self:
        """Find the folder of this name, or else the hub's model at a branch, tag or commit."""
        if Path(name).is_dir():
            folder = Path(name).resolve()
            return cls(folder.name, str(folder), "")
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
        config = self.read_json("config.json") if Path(self.path).is_dir() else None
        if config is None:
            return False
        names = (config.get("transformers_weights"), *WEIGHTS)
        return any(Path(self.path, name).is_file() for name in names if name)
