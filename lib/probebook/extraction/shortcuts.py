"""Try each shortcut on a model, and keep those that give its own states on a few made-up texts.

padding: Texts of different lengths can share a batch. Not so in FNet or ConvBERT.
stop: The blocks after the deepest layer wanted do not run.
tail: Once the last block to run has mixed its tokens, it goes on only with those that are read.
rows: Linear layers skip padding, and compute an opening that several texts share once.
one pass: A causal model's pairs run together, and the pass that lists their states also answers.
prefix: Both halves go on from the keys of what they share.

Beside them stands "causal", if no token sees a later one, whatever the config says.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from probebook.errors import notify
from probebook.extraction import passes
from probebook.extraction.architecture import stack_config
from probebook.extraction.memory import is_out_of_memory
from probebook.extraction.model import Model
from probebook.extraction.passes import Layers, Tokens

# The relative difference up to which a shortcut counts as giving the same states.
_ROUNDING = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_NEEDS = {"one pass": {"padding", "causal"}, "prefix": {"one pass"}}


def safe_for(
    model: Model,
    texts: Sequence[Tokens],
    layers: Layers,
    *,
    paired: bool = False,
    zero_shot: bool = False,
) -> frozenset[str]:
    """The shortcuts to these layers of these texts. `zero_shot` is a causal model's."""
    deepest = {part: [model.depths[part] if zero_shot else max(layers[part])] for part in layers}
    if "decoder" in layers and "encoder" in model.parts:
        deepest = {"encoder": [model.depths["encoder"]], "decoder": deepest["decoder"]}
    paired = paired and is_causal(model)
    if (task := repr([deepest, paired, zero_shot])) not in model.shortcuts:
        safe = _try_all(model, deepest, paired=paired, zero_shot=zero_shot)
        if "padding" not in safe and all("padding" in one for one in model.shortcuts.values()):
            notify(f"Padding moves the states of {model.name}, so it runs without, and slower.")
        model.shortcuts[task] = safe
    # Past this length LongRoPE changes every position's rotation, for the whole batch.
    rope = getattr(stack_config(model.config, model.parts[0]), "rope_parameters", None) or {}
    switch = rope.get("rope_type") == "longrope" and rope.get("original_max_position_embeddings")
    if switch and max(map(len, texts)) > switch:
        return model.shortcuts[task] & {"stop", "tail"}
    return model.shortcuts[task]


def is_causal(model: Model) -> bool:
    """Whether no token sees a later one. Only then can a decoder answer."""
    if model.causal is None:
        pair = _made_up(model)[:2]
        model.causal = model.kind == "decoder" and _holds(
            lambda: _agree(model, *passes.every_state(model, pair)[:, :-2])
        )
        if model.kind == "decoder" and not model.causal:
            notify(f"The tokens of {model.name} see later ones, so it gives no zero-shot answers.")
    return model.causal


def _try_all(model: Model, layers: Layers, *, paired: bool, zero_shot: bool) -> frozenset[str]:
    """All at once, which most models take, and failing that one after another."""
    texts = _made_up(model)
    plain = passes.states(model, texts, layers, frozenset())

    def gives_the_same(safe: frozenset[str]) -> bool:
        if "one pass" in safe:
            found = passes.causal_pairs(model, texts, layers, safe, zero_shot=zero_shot)
        else:
            found = passes.states(model, texts, layers, safe)
        finite = all(values.isfinite().all() for values in found.values())
        return finite and all(_agree(model, found[part], plain[part]) for part in plain)

    part = list(layers)[-1]
    names = ["padding", "one pass", "prefix"] if paired else ["padding"]
    if layers[part][0] < model.depths[part]:
        names.append("stop")
    if model.device.type == "cpu":  # On a GPU, moving rows would launch many more kernels.
        names += ["tail", "rows"]
    safe = frozenset(["causal"] * is_causal(model))
    if _holds(gives_the_same, safe.union(names)):
        return safe.union(names)
    for name in names:
        if _NEEDS.get(name, set()) <= safe and _holds(gives_the_same, safe | {name}):
            safe |= {name}
    return safe


def _made_up(model: Model) -> list[list[int]]:
    """Two pairs that open alike. A pair's halves are as long as each other, so need no padding."""
    special = set(model.tokenizer.all_special_ids)
    count = min(model.vocabulary, len(model.tokenizer))
    words = [k for k in range(count // 2, min(count // 2 + 999, count)) if k not in special]
    a, b, c, d = ((words or [0]) * 4)[:4]
    long, short = [a, b, c, d, a, c, b, d], [a, b, d, b, c]
    return [[*long, a, b], [*long, c, d], [*short, d, a], [*short, c, b]]


def _agree(model: Model, ours: Tensor, theirs: Tensor) -> bool:
    return bool((ours - theirs).norm() <= _ROUNDING[model.dtype] * theirs.norm())


def _holds(trial: Callable[..., bool], *arguments: frozenset[str]) -> bool:
    try:
        return trial(*arguments)
    except Exception as error:  # A shortcut that the model cannot take is left out.
        if is_out_of_memory(error):
            raise
        return False
