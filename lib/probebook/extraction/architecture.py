"""Learn what kind of network a model is, from its config and modules, before any weights load.

A *stack* is a module that takes tokens through a list of blocks. An encoder-decoder has two, and
its *parts*, "encoder" and "decoder", name them. Any other language model has one.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
import transformers
from torch import nn
from transformers.models.auto import modeling_auto

Kind = Literal["encoder", "decoder", "encoder-decoder"]

# The auto classes that load a model with its language-modelling head. Each maps a model type to
# the name of its class.
LM_AUTO_CLASSES = {
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}
_LM_CLASS_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")

# The names under which configs give the number of blocks, and the number of positions.
_DEPTH_NAMES = ("num_hidden_layers", "num_layers", "n_layers", "n_layer")
_LENGTH_NAMES = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")

# Model types with a limit that shows neither in the config nor in the modules.
_NEED_MORE_THAN_TEXT = (
    "diffusion_gemma",
    "idefics",
    "kosmos-2",
    "kosmos-2.5",
    "udop",
    "voxtral_realtime",
)
_IRREGULAR_LAYERS = ("altclip", "canine", "funnel", "pegasus_x")


# The kind of model, and the class that loads it


def kind_of(config: Any) -> Kind:
    """Tell whether a model is an encoder, a decoder or an encoder-decoder."""
    if _is_encoder_alone(config):
        return "encoder"
    if config.is_encoder_decoder:
        return "encoder-decoder"
    text = config.get_text_config()
    if (
        getattr(text, "use_bidirectional_attention", None) in (True, "all")  # Not "vision".
        or getattr(text, "attn_type", None) == "bi"  # XLNet.
        or getattr(text, "is_causal", True) is False
    ):
        return "encoder"
    if config.model_type in (*modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "bert-generation"):
        # BERT and the models like it can be either, and say which.
        causal = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    else:
        generates = any(config.model_type in types for types in LM_AUTO_CLASSES.values())
        causal = generates or _saved_with_lm_head(config)
    return "decoder" if causal else "encoder"


def auto_class(config: Any, kind: Kind) -> Any:
    """Choose the class that loads the model: with its head if that can answer, else without."""
    if _is_encoder_alone(config):
        return transformers.AutoModelForTextEncoding
    remote_classes = getattr(config, "auto_map", {})
    loads_without_head = (
        config.model_type in modeling_auto.MODEL_MAPPING_NAMES or "AutoModel" in remote_classes
    )
    head_is_useful = kind != "encoder" and _saved_with_lm_head(config)
    if head_is_useful or not loads_without_head:
        for name, model_types in LM_AUTO_CLASSES.items():
            if kind == "encoder-decoder" and name == "AutoModelForCausalLM":
                continue  # That would load the decoder alone.
            if config.model_type in model_types or name in remote_classes:
                return getattr(transformers, name)
    return transformers.AutoModel


def _saved_with_lm_head(config: Any) -> bool:
    """Tell whether the class that saved the weights had a language-modelling head."""
    lm_classes = [types.get(config.model_type) for types in LM_AUTO_CLASSES.values()]
    saved_by = config.architectures or ()
    return any(name.endswith(_LM_CLASS_SUFFIXES) or name in lm_classes for name in saved_by)


def _is_encoder_alone(config: Any) -> bool:
    """Tell whether this is the encoder of a T5 by itself, as sentence encoders are saved."""
    name = modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES.get(config.model_type, "")
    return name.endswith("EncoderModel") and name in (config.architectures or ())


# The modules


def tower_path(network: Any, name: str) -> str:
    """Return `name` if the network has a text and a vision tower, as CLIP does, and else "".

    The empty path names the whole network in `get_submodule`.
    """
    children = dict(network.named_children())
    return name if "text_model" in children and "vision_model" in children else ""


def text_stack(network: Any, kind: Kind) -> Any:
    """Find the module that a text goes into."""
    if kind == "encoder-decoder":
        return network.get_encoder()
    if kind == "encoder" and tower_path(network, "text_model"):
        return network.text_model
    stack = network.base_model
    # BartForCausalLM and the models like it wrap their decoder in a module that does nothing.
    return stack.decoder if type(stack).__name__.endswith("DecoderWrapper") else stack


def blocks_of(network: Any, kind: Kind, part: str, depth: int) -> list[nn.Module]:
    """List the `depth` blocks of one part in order, or nothing if they are not one plain list."""
    if kind == "encoder-decoder" and part == "decoder":
        stack = network.get_decoder()
    else:
        stack = text_stack(network, kind)
    for module in getattr(stack, "language_model", stack).modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return list(module)
    return []


def input_device(network: Any) -> torch.device:
    """Return where inputs go. Offloaded weights are on no device, and accelerate moves inputs."""
    return torch.device("cpu") if network.device.type == "meta" else network.device


@contextmanager
def without_dropout(network: nn.Module) -> Iterator[None]:
    """Put a network in evaluation mode, and afterwards give each module back its own mode."""
    with ExitStack() as restore:
        for module in network.modules():
            restore.callback(setattr, module, "training", module.training)
            module.training = False
        yield


def forward_arguments(module: Any) -> dict[str, bool]:
    """Map the name of each argument of a module's `forward` to whether it is required."""
    return {
        name: parameter.default is parameter.empty
        for name, parameter in inspect.signature(module.forward).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def takes_images_alone(module: Any) -> bool:
    """Tell whether a module runs on pixels, with no text to go with them."""
    inputs = forward_arguments(module)
    return "pixel_values" in inputs and not {"input_ids", "decoder_input_ids"} & set(inputs)


def takes_text_alone(config: Any, stack: Any) -> bool:
    """Tell whether a stack runs on token ids, with no image, sound or language to go with them."""
    needs_language = getattr(config, "default_language", "") is None  # X-MOD.
    if config.model_type in _NEED_MORE_THAN_TEXT or needs_language:
        return False
    inputs = forward_arguments(stack)
    required = {name for name, is_required in inputs.items() if is_required}
    return "input_ids" in inputs and required <= {"input_ids", "attention_mask"}


# Sizes and limits


def stack_config(config: Any, part: str) -> Any:
    """Find the config of one part, which may be nested in the model's."""
    nested: Any = getattr(config, part, None)
    if hasattr(nested, "get_text_config"):
        return nested.get_text_config()
    return config.get_text_config()


def depth(config: Any, part: str) -> int | None:
    """Count the blocks of one part that a text goes through, if the config says."""
    text = stack_config(config, part)
    blocks = _first_positive(text, f"num_{part}_layers", f"{part}_layers", *_DEPTH_NAMES)
    if blocks is None:
        return None
    for_images = getattr(text, "cross_attention_layers", None) or ()  # Llama 3.2 Vision.
    return blocks - len(for_images)


def has_inner_states(config: Any) -> bool:
    """Tell whether each layer before the last holds one state for each token."""
    streams = getattr(config.get_text_config(), "hc_mult", None) or 1  # Hyper-connections.
    return streams == 1 and config.model_type not in _IRREGULAR_LAYERS


def max_positions(config: Any, part: str, stack: Any) -> int | None:
    """Count the tokens that a stack has positions for. None means that it has no limit."""
    text = stack_config(config, part)
    limits = [_first_positive(text, *_LENGTH_NAMES)]
    for name, module in stack.named_modules():
        # RoBERTa and the models like it count positions from the padding token's id.
        if name == "embeddings.position_embeddings" and getattr(module, "padding_idx", None):
            limits.append(len(module.weight) - module.padding_idx - 1)
    if getattr(text, "attention_type", None) == "block_sparse":
        # One text below this length switches BigBird to full attention for good, so all must be.
        limits.append((5 + 2 * text.num_random_blocks) * text.block_size)
    return min((limit for limit in limits if limit), default=None)


def longrope_threshold(config: Any, part: str) -> int | None:
    """Return the length past which a model with LongRoPE rotates its positions differently."""
    rope = getattr(stack_config(config, part), "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return rope.get("original_max_position_embeddings")
    return None


def vocabulary_size(stack: Any) -> int:
    """Count the token ids that have an embedding. A stack that does not say gets no limit."""
    try:
        return stack.get_input_embeddings().num_embeddings
    except (AttributeError, NotImplementedError):
        return sys.maxsize


def start_token(config: Any, generation_config: dict[str, Any]) -> int | None:
    """Find the token that an encoder-decoder's decoder reads first, if its files say."""
    decoder = getattr(config, "decoder", None)
    candidates = (
        getattr(config, "decoder_start_token_id", None),
        generation_config.get("decoder_start_token_id"),
        getattr(decoder, "bos_token_id", None),
    )
    return next((token for token in candidates if isinstance(token, int)), None)


def _first_positive(config: Any, *names: str) -> int | None:
    """Return the first of these settings that is a positive number. XLNet's length is −1."""
    for name in names:
        value = getattr(config, name, None)
        if isinstance(value, int) and value > 0:
            return value
    return None
