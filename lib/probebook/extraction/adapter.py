"""LoRA and the other peft adapters that change a model's layers."""

import copy
import importlib.util
import re
from typing import Any

from probebook.errors import ProbebookError
from probebook.extraction.location import ADAPTER_CONFIG, Location

_MERGE = "Merge it with peft's merge_and_unload, and use the result."


def base_of(adapter: Location, settings: dict[str, Any], revision: str | None) -> Location:
    """The weights beside the adapter, or else the model that its `settings` name."""
    if importlib.util.find_spec("peft") is None:
        raise ProbebookError(
            f"{adapter.name} has an adapter, which needs peft: install probebook's extra [peft]."
        )
    if settings.get("num_virtual_tokens") or settings.get("alora_invocation_tokens"):
        raise ProbebookError(
            f"The adapter of {adapter.name} works through the prompt's tokens. Only those that "
            "change the layers alike for every token, such as LoRA, can be used."
        )
    if adapter.is_whole_folder:
        return adapter
    name = settings.get("base_model_name_or_path")
    advice = "Set base_model_name_or_path in its adapter_config.json."
    if not name:
        raise ProbebookError(f"{adapter.name} is an adapter that names no base model. {advice}")
    try:
        base = Location.find(name, revision or settings.get("revision"))
    except (OSError, ValueError):
        base = None
    if base is not None and base.read(ADAPTER_CONFIG) is not None:
        raise ProbebookError(
            f"{adapter.name} is an adapter for {name!r}, which has an adapter of its own. {_MERGE}"
        )
    if base is None or base.read("config.json") is None:
        raise ProbebookError(
            f"{adapter.name} is an adapter for {name!r}, which cannot be found or read. {advice}"
        )
    return base


def check_fit(adapter: Location, skeleton: Any) -> None:
    """Raise what peft would, had the weights been loaded."""
    import peft

    config = peft.PeftConfig.from_pretrained(adapter.path, revision=adapter.revision)
    if hasattr(config, "init_lora_weights"):
        config.init_lora_weights = True  # Some ways to start read the base weights.
    peft.inject_adapter_in_model(config, copy.deepcopy(skeleton), low_cpu_mem_usage=True)


def adapt(network: Any, adapter: Location) -> None:
    """Load the adapter into `network`. transformers itself passes over weights that do not fit."""
    import peft

    if any(weight.is_meta for weight in network.parameters()):
        raise ProbebookError(
            f"The adapter of {adapter.name} cannot go on offloaded weights. {_MERGE}"
        )
    config = peft.PeftConfig.from_pretrained(adapter.path, revision=adapter.revision)
    saved = peft.load_peft_weights(adapter.path, device="cpu", revision=adapter.revision)
    # peft saves DoRA's magnitudes under an older name, which transformers does not know.
    weights = {re.sub("(magnitude_vector)$", r"\1.weight", key): saved[key] for key in saved}
    report = network.load_adapter(peft_config=config, adapter_state_dict=weights)
    # What is left over may belong to a task's head, which is not loaded and comes after the states.
    body = {name for name, _ in network.base_model.named_children()} - {"pooler"}
    unused = [key for key in report.unexpected_keys if body & set(key.split("."))]
    if misfits := sorted(key for key in [*report.missing_keys, *unused] if "pooler" not in key):
        raise ProbebookError(
            f"The adapter of {adapter.name} does not fit its base model in {len(misfits)} weights, "
            f"such as {misfits[0]}. {_MERGE}"
        )
