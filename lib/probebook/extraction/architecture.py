"""What a model's config and its skeleton say about it, before any weights load."""

import inspect
import sys
from typing import Any, Literal

import transformers
from transformers.models.auto import modeling_auto

Kind = Literal["encoder", "decoder", "encoder-decoder"]

_LM_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_DEPTHS = ("num_hidden_layers", "num_layers", "n_layers", "n_layer")
_LENGTHS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")
# What neither a config nor a skeleton shows, by model type.
_NEED_MORE_THAN_TEXT = (
    "diffusion_gemma",
    "idefics",
    "kosmos-2",
    "kosmos-2.5",
    "udop",
    "voxtral_realtime",
)
_IRREGULAR_LAYERS = ("altclip", "canine", "funnel", "pegasus_x")
_NO_BATCHED_ANSWERS = ("fsmt", "prophetnet")


def _generators() -> dict[str, Any]:
    """Each auto class's model types. As a global, a shard's key would digest all their entries."""
    return {
        "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    }


def kind_of(config: Any) -> Kind:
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
    # BERT and its kin can be either, and say which.
    if config.model_type in (*modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "bert-generation"):
        causal = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    else:
        generates = any(config.model_type in types for types in _generators().values())
        causal = generates or _names_lm_head(config)
    return "decoder" if causal else "encoder"


def _names_lm_head(config: Any) -> bool:
    heads = [types.get(config.model_type) for types in _generators().values()]
    return any(name.endswith(_LM_HEADS) or name in heads for name in config.architectures or ())


def can_answer(config: Any, kind: Kind) -> bool:
    has_head = auto_class(config, kind).__name__ in _generators()
    return has_head and kind != "encoder" and config.model_type not in _NO_BATCHED_ANSWERS


def has_inner_states(config: Any) -> bool:
    """Whether each layer before the last holds one state for each token."""
    streams = getattr(config.get_text_config(), "hc_mult", None) or 1  # Hyper-connections.
    return streams == 1 and config.model_type not in _IRREGULAR_LAYERS


def auto_class(config: Any, kind: Kind) -> Any:
    """What loads the model: with its head, if that can answer, and else without."""
    if _is_encoder_alone(config):
        return transformers.AutoModelForTextEncoding
    remote = getattr(config, "auto_map", {})
    heads = [
        name
        for name, types in _generators().items()
        if config.model_type in types or name in remote
        if kind != "encoder-decoder" or name != "AutoModelForCausalLM"
    ]
    has_body = config.model_type in modeling_auto.MODEL_MAPPING_NAMES or "AutoModel" in remote
    answers = kind != "encoder" and _names_lm_head(config)
    return getattr(transformers, heads[0] if heads and (answers or not has_body) else "AutoModel")


def tower(network: Any, name: str) -> str:
    """`name`, if the network is two towers side by side, as CLIP is. Else "", for all of it."""
    return name if {"text_model", "vision_model"} <= dict(network.named_children()).keys() else ""


def text_stack(network: Any, kind: Kind) -> Any:
    """The module that a text goes into."""
    if kind == "encoder-decoder":
        return network.get_encoder()
    name = tower(network, "text_model") if kind == "encoder" else ""
    stack = network.get_submodule(name) if name else network.base_model
    return stack.decoder if type(stack).__name__.endswith("DecoderWrapper") else stack


def inputs_of(module: Any) -> dict[str, bool]:
    """The names of its inputs, and whether each is required."""
    return {
        name: parameter.default is parameter.empty
        for name, parameter in inspect.signature(module.forward).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def takes_text_alone(config: Any, stack: Any) -> bool:
    if config.model_type in _NEED_MORE_THAN_TEXT or getattr(config, "default_language", "") is None:
        return False
    inputs = inputs_of(stack)
    required = {name for name in inputs if inputs[name]}
    return "input_ids" in inputs and required <= {"input_ids", "attention_mask"}


def stack_config(config: Any, part: str) -> Any:
    """The config of one stack, which may be nested."""
    nested: Any = getattr(config, part, None)
    return (nested if hasattr(nested, "get_text_config") else config).get_text_config()


def depth(config: Any, part: str) -> int | None:
    """How many of a stack's blocks a text goes through. Llama 3.2 Vision keeps some for images."""
    text = stack_config(config, part)
    blocks = _first(text, f"num_{part}_layers", f"{part}_layers", *_DEPTHS)
    return blocks and blocks - len(getattr(text, "cross_attention_layers", None) or ())


def positions(config: Any, part: str, stack: Any) -> int | None:
    """How many tokens the first stack has positions for; None if there is no end to them."""
    text = stack_config(config, part)
    limits = [_first(text, *_LENGTHS)]
    for name, module in stack.named_modules():
        # RoBERTa and its kin count positions from the padding token's id.
        if name == "embeddings.position_embeddings" and getattr(module, "padding_idx", None):
            limits.append(len(module.weight) - module.padding_idx - 1)
    if getattr(text, "attention_type", None) == "block_sparse":
        # One text below this length switches BigBird to full attention for good.
        limits.append((5 + 2 * text.num_random_blocks) * text.block_size)
    return min(filter(None, limits), default=None)


def vocabulary(stack: Any) -> int:
    """How many token ids have an embedding, as far as the stack tells."""
    try:
        return stack.get_input_embeddings().num_embeddings
    except (AttributeError, NotImplementedError):
        return sys.maxsize


def start_token(config: Any, generation: dict[str, Any]) -> int | None:
    """What an encoder-decoder's decoder reads first, if its files say."""
    decoder = getattr(config, "decoder", None)
    tokens = (
        getattr(config, "decoder_start_token_id", None),
        generation.get("decoder_start_token_id"),
        getattr(decoder, "bos_token_id", None),
    )
    return next((token for token in tokens if isinstance(token, int)), None)


def _is_encoder_alone(config: Any) -> bool:
    """Half of a T5, as sentence encoders are saved."""
    name = modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES.get(config.model_type, "")
    return name.endswith("EncoderModel") and name in (config.architectures or ())


def _first(config: Any, *names: str) -> int | None:
    """The first that is a positive number. XLNet's length is −1."""
    values = (getattr(config, name, None) for name in names)
    return next((value for value in values if isinstance(value, int) and value > 0), None)
