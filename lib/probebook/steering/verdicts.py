"""Ask a model whether a statement is true, while its states at that statement are pushed."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
import transformers
from torch import Tensor, nn
from tqdm import tqdm

from probebook.disk import cache_folder, digest
from probebook.errors import ProbebookError
from probebook.evaluation import intervals
from probebook.extraction.architecture import inputs_of, text_stack
from probebook.extraction.batching import is_out_of_memory
from probebook.extraction.model import Model
from probebook.extraction.states import shared_length
from probebook.probes.inputs import Floats, Labels
from probebook.steering.hooks import changing, find_sites, pushing, steer
from probebook.steering.interventions import Push
from probebook.store.fingerprint import fingerprint
from probebook.store.tensorfile import read_cached, write_cached

# The most tokens in one batch, the cached ones included.
_BUDGET = 8192
# How far, in logits, the shortcut may be from plain passes.
ROUNDING = {"float32": 2e-3, "float16": 0.1, "bfloat16": 0.5}


@dataclass(frozen=True)
class Question:
    """`text` follows a statement, and is answered with `words[label]`.

    `examples` are (statement, label), and stand answered before the statement that is asked about.
    """

    text: str
    words: tuple[str, str]
    examples: Sequence[tuple[str, int]]

    @property
    def opening(self) -> str:
        return "".join(f"{one}{self.text} {self.words[label]}\n" for one, label in self.examples)


class Examiner:
    """Pushes at a statement's last `span` tokens, in each of `layers`, and not at the question."""

    def __init__(self, model: Model, question: Question, layers: Sequence[int], span: int) -> None:
        if model.kind != "decoder" or not model.has_lm_head:
            raise ProbebookError(
                f"{model.name} cannot be asked for verdicts: that takes a decoder-only model with "
                "a language-model head. In Python, pb.steer takes other kinds too."
            )
        self.model, self.question, self.span = model, question, span
        self.layers = [model.layers("decoder", layer)[0] for layer in layers]
        # In a text, as after a statement, the question may have other tokens than on its own.
        anchor, *answered = model.tokenize(
            ["a", *(f"a{question.text} {word}" for word in question.words)], special=False
        )
        shared = shared_length(*answered)
        if shared == min(map(len, answered)):
            raise ProbebookError(f"{model.name} cannot tell {question.words} apart by one token.")
        self._asking = answered[0][shared_length(anchor, answered[0]) : shared]
        self._words = [ids[shared] for ids in answered]
        self._shortcut_holds: bool | None = None

    def tokens(self, statement: str) -> list[int]:
        text = self.question.opening + statement
        (marked,), (bare,) = (self.model.tokenize([text], special=s) for s in (True, False))
        # Special tokens may open the text, but none may close it.
        start = next((k for k in range(len(marked)) if marked[k : k + len(bare)] == bare), 0)
        if len(ids := marked[:start] + bare + self._asking) > self.model.max_tokens:
            raise ProbebookError(
                f"With the examples, a prompt has {len(ids)} tokens, and {self.model.name} takes "
                f"{self.model.max_tokens}. Lower --max-tokens, to choose shorter rows."
            )
        return ids

    def all_leads(self, statements: Sequence[str], pushes: Sequence[Push]) -> Floats:
        """`leads`, `(statements, pushes)`. Each statement's are cached, so a killed run resumes."""
        model, rows = self.model, []
        made_by = [fingerprint(Examiner), torch.__version__, transformers.__version__]
        settings: list[Any] = [made_by, model.revision, model.base.revision, model.dtype]
        settings += [model.device.type, self.layers, self.span, self._asking, self._words]
        settings.append(fingerprint(list(pushes)))
        for statement in tqdm(statements, model.name, unit=" statements", delay=1, smoothing=0):
            key = digest([settings, self.tokens(statement)])
            if not (found := read_cached(path := cache_folder("leads") / f"{key}.safetensors")):
                found = {"leads": self.leads(statement, pushes)}
                if not np.isfinite(found["leads"]).all():
                    raise ProbebookError(
                        f"{model.name} gave logits that are NaN or infinite. Push less hard, or "
                        "use the dtype float32 or bfloat16."
                    )
                write_cached(path, found)
            rows.append(found["leads"])
        return np.array(rows)

    @torch.inference_mode()
    def leads(self, statement: str, pushes: Sequence[Push]) -> Floats:
        """Under each push, the logit of the word for true, less that of the word for false."""
        if self._shortcut_holds is not False:
            try:
                leads = self._with_shortcut(self.tokens(statement), pushes)
            except Exception as error:  # Not every model has keys to reuse, or blocks to skip.
                if is_out_of_memory(error) or isinstance(error, ProbebookError):
                    raise
                return self.plain_leads(statement, pushes)
            if self._shortcut_holds is None:
                # The push that moves most; if none does, the last, as the first may be no push.
                moved = int(np.argsort(np.abs(leads - leads[0]), kind="stable")[-1])
                (plain,) = self.plain_leads(statement, [pushes[moved]])
                self._shortcut_holds = bool(abs(plain - leads[moved]) <= ROUNDING[self.model.dtype])
            if self._shortcut_holds:
                return leads
        return self.plain_leads(statement, pushes)

    @torch.inference_mode()
    def plain_leads(self, statement: str, pushes: Sequence[Push]) -> Floats:
        """`leads`, by one whole forward pass for each push."""
        ids, leads = self.tokens(statement), []
        for vector, ablate in pushes:
            with steer(self.model.network, vector, self.layers, ablate=ablate, tokens=self._pushed):
                leads.append(self._run([ids], None)[0])
        return np.concatenate(leads)

    @property
    def _pushed(self) -> slice:
        return slice(-len(self._asking) - self.span, -len(self._asking) or None)

    @cached_property
    def _opening(self) -> tuple[list[int], Any]:
        """The examples' tokens and their keys, less the last few, which may join what follows."""
        ids = self.tokens("")[: self._pushed.start - 1]
        return ids, self._run([ids], None)[1] if ids else None

    def _with_shortcut(self, ids: list[int], pushes: Sequence[Push]) -> Floats:
        """No push changes an earlier token or a lower block, so those are computed once."""
        network, (opening, cache), ending = self.model.network, self._opening, -self._pushed.start
        if ids[: len(opening)] != opening:
            opening, cache = [], None
        outputs: list[Any] = []
        with ExitStack() as undo:
            for block in self._lower:
                undo.enter_context(block.register_forward_hook(lambda *a: outputs.append(a[-1])))
            _, cache = self._run([ids[len(opening) :]], _repeated(cache, 1))
        cache.crop(-ending)
        sites, size, leads = find_sites(network, self.layers), max(_BUDGET // len(ids), 1), []
        for some in (pushes[k : k + size] for k in range(0, len(pushes), size)):
            vectors, ablate = (torch.tensor(np.array(column)) for column in zip(*some, strict=True))
            with (
                changing(network, sites, pushing(vectors.double(), ablate, self._pushed)),
                _replaying(self._lower, outputs, len(some), ending),
            ):
                leads.append(self._run([ids[-ending:]] * len(some), _repeated(cache, len(some)))[0])
        return np.concatenate(leads)

    @cached_property
    def _lower(self) -> list[nn.Module]:
        """The blocks that finish before the first push."""
        network = self.model.network
        modules = text_stack(network, "decoder").modules()
        lists = (list(module) for module in modules if isinstance(module, nn.ModuleList))
        blocks = next((one for one in lists if len(one) == self.model.depths["decoder"]), [])
        first = network.get_submodule(find_sites(network, self.layers)[0].name)
        return [b for b in blocks[: min(self.layers)] if b is first or first not in b.modules()]

    def _run(self, texts: list[list[int]], cache: Any) -> tuple[Floats, Any]:
        """The texts' leads, going on from `cache`; and the cache with the texts in it."""
        network = self.model.network
        name = "cache" if "cache" in inputs_of(network) else "past_key_values"
        options = {} if cache is None else {name: cache}
        options |= {"logits_to_keep": 1} if "logits_to_keep" in inputs_of(network) else {}
        with network.get_output_embeddings().register_forward_hook(self._unrounded):
            ids = torch.tensor(texts, device=self.model.device)
            output = network(input_ids=ids, use_cache=True, **options)
        logits = output.logits[:, -1, self._words].cpu().double().numpy()
        return logits[:, 1] - logits[:, 0], output.get(name)

    def _unrounded(self, head: nn.Module, given: tuple[Tensor], logits: Tensor) -> Tensor:
        """The two words' logits in float32. In bfloat16 they would come in steps of an eighth."""
        if type(head) is not nn.Linear or head.weight.is_meta:
            return logits
        logits, weights = logits.float(), head.weight[self._words].float()
        bias = 0 if head.bias is None else head.bias[self._words].float()
        logits[..., self._words] = given[0].float() @ weights.T + bias
        return logits


def _repeated(cache: Any, texts: int) -> Any:
    """One text's keys and values as those of a batch. A forward pass leaves `cache` as it is."""
    if cache is None:
        return None
    repeated = copy.copy(cache)
    repeated.layers = list(map(copy.copy, cache.layers))
    for layer in repeated.layers:
        layer.keys, layer.values = (t.expand(texts, -1, -1, -1) for t in (layer.keys, layer.values))
    return repeated


@contextmanager
def _replaying(
    blocks: Sequence[nn.Module], outputs: Sequence[Any], texts: int, ending: int
) -> Iterator[None]:
    """Each block computes nothing, and gives the end of what it gave before, once for each text."""

    def replay(output: Any, *_: Any, **__: Any) -> Any:
        if isinstance(output, Tensor):
            return output[:, -ending:].expand(texts, -1, -1)
        return (replay(output[0]), *output[1:])

    with ExitStack() as undo:
        for block, output in zip(blocks, outputs, strict=True):
            undo.enter_context(mock.patch.object(block, "forward", partial(replay, output)))
        yield


# What a push does to a model's verdicts, beside random directions of the same length.


RANDOM_DIRECTIONS = 10


def measure(
    examiner: Examiner,
    statements: Sequence[str],
    labels: Labels,
    vector: Floats,
    strengths: Sequence[float],
    seed: int,
) -> pd.DataFrame:
    """A row for the untouched model, one for each strength, and one for the ablation."""
    random = np.random.RandomState(seed).randn(RANDOM_DIRECTIONS, len(vector))
    random *= np.linalg.norm(vector) / np.linalg.norm(random, axis=1, keepdims=True)
    vectors = np.vstack([vector, random])
    pushes = [Push(0 * vector), *(Push(v, ablate=True) for v in vectors)]
    pushes += [Push(sign * size * v) for size in strengths for sign in (-1, 1) for v in vectors]
    leads = examiner.all_leads(statements, pushes)
    untouched, ablated, pushed = np.split(leads, [1, 1 + len(vectors)], axis=1)
    pushed = pushed.reshape(len(leads), len(strengths), 2, len(vectors))
    true, threshold = labels[:, None] == 1, np.median(untouched)
    rows = [_row("untouched", np.nan, (untouched > threshold) == true, 0 * untouched)]
    for size, (down, up) in zip(strengths, pushed.transpose(1, 2, 0, 3), strict=True):
        right = (np.where(true, down, up) > threshold) == true
        rows.append(_row("against the label", size, right, (up - down) / 2))
    # An ablation also shifts all the leads alike, which costs no knowledge.
    right = (ablated > np.median(ablated, 0)) == true
    rows.append(_row("ablated", np.nan, right, np.where(true, 1, -1) * (ablated - untouched)))
    return pd.DataFrame(rows)


def _row(push: str, strength: float, right: np.ndarray, shifts: Floats) -> dict[str, str | float]:
    """Both arrays are `(statements, directions)`, with the probe's direction first."""
    row: dict[str, str | float] = {"push": push, "strength": strength}
    row |= zip(("accuracy", "low", "high"), intervals.share(right[:, 0]), strict=True)
    if right.shape[1] > 1:
        accuracies, sizes = right[:, 1:].mean(0), np.abs(shifts[:, 1:].mean(0))
        row |= {"random_min": accuracies.min(), "random_max": accuracies.max()}
        row |= {"shift": shifts[:, 0].mean(), "random_shift": sizes.max()}
    return row
