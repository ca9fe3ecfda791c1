"""torch, imported when it is first used. That takes seconds, and the exact methods need none."""

import importlib
from typing import TYPE_CHECKING, Any


class _Torch:
    """Not `importlib`'s lazy module, which scikit-learn would find in `sys.modules` and load."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module("torch"), name)


if TYPE_CHECKING:
    import torch
else:
    torch = _Torch()

__all__ = ["torch"]
