"""Ask a model whether a statement is true, while its states at that statement are pushed."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from tqdm import tqdm

from probebook import extraction, steering
from probebook.disk import digest, file_digest, source_digest
from probebook.errors import ProbebookError
from probebook.extraction.architecture import forward_arguments
from probebook.extraction.batching import is_out_of_memory
from probebook.probes.inputs import Floats
from probebook.steering.hooks import find_sites, hooked, make_push, steer
from probebook.store.tensorfile import Tensors, cached
from probebook_app.extracting import job_model, pair_pass
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.pair_pass import cache_argument, shared_prefix_length
from probebook_app.steering.interventions import Push

# The most tokens in one batch, the cached ones included.
_BATCH_TOKENS = 8192
# How far, in logits, two ways of computing one answer may differ by rounding.
TOLERANCES = {"float32": 2e-3, "float16": 0.1, "bfloat16": 0.5}
# The code that an answer depends on, as it was on import: this folder, two of the library's, and
# two files of `extracting`.
_FOLDERS = [Path(file).parent for file in (__file__, extraction.__file__, steering.__file__)]
_FILES = [Path(job_model.__file__), Path(pair_pass.__file__)]
SOURCE_DIGEST = digest([*map(source_digest, _FOLDERS), *map(file_digest, _FILES)])


@dataclass(frozen=True)
class Question:
    """A few-shot question about a statement.

    Attributes:
        text: What follows the statement, such as " Verdict:".
        words: The answer for a false statement, and that for a true one.
        examples: (statement, label) pairs. They come first, each with its answer.
    """

    text: str
    words: tuple[str, str]
    examples: Sequence[tuple[str, int]]

    @property
    def answered_examples(self) -> str:
        """The start of the prompt, with a line for each example."""
        lines = [f"{shown}{self.text} {self.words[label]}\n" for shown, label in self.examples]
        return "".join(lines)


class TrueFalseTask:
    """A model that is asked `question` about statements, under pushes.

    A push acts on a statement's last `span` tokens in each of `layers`, and not on the question.
    The model's answer is its logit difference: the logit of the word for true, less that of the
    word for false.
    """

    def __init__(
        self, model: JobModel, question: Question, layers: Sequence[int], span: int
    ) -> None:
        if model.kind != "decoder" or not model.has_lm_head:
            raise ProbebookError(
                f"{model.name} cannot be asked for answers: that takes a decoder-only model with "
                "a language-model head. In Python, pb.steer takes other kinds too."
            )
        self.model = model
        self.question = question
        self.layers = [model.layers("decoder", layer)[0] for layer in layers]

        # After a statement, the question may have other tokens than on its own. So it is
        # tokenized after a word that stands in for the statement.
        texts = ["a", *(f"a{question.text} {word}" for word in question.words)]
        stand_in, with_false, with_true = model.tokenize(texts, special=False)
        shared = shared_prefix_length(with_false, with_true)
        if shared == min(len(with_false), len(with_true)):
            raise ProbebookError(f"{model.name} cannot tell {question.words} apart by one token.")
        self._question_ids = with_false[shared_prefix_length(stand_in, with_false) : shared]
        self._answer_ids = [with_false[shared], with_true[shared]]
        after = len(self._question_ids)
        self._pushed = slice(-after - span, -after or None)
        self._can_share_prefix: bool | None = None  # Found out on the first statement.

    def tokens(self, statement: str) -> list[int]:
        """Tokenize the whole prompt: the examples, the statement and the question."""
        text = self.question.answered_examples + statement
        with_special = self.model.tokenize([text])[0]
        plain = self.model.tokenize([text], special=False)[0]
        # Special tokens may open the text, but none may close it.
        starts = (k for k in range(len(with_special)) if with_special[k : k + len(plain)] == plain)
        ids = with_special[: next(starts, 0)] + plain + self._question_ids
        if len(ids) > self.model.max_tokens:
            raise ProbebookError(
                f"With the examples, a prompt has {len(ids)} tokens, and {self.model.name} takes "
                f"{self.model.max_tokens}. Lower --max-tokens, to choose shorter rows."
            )
        return ids

    def run(self, statements: Sequence[str], pushes: Sequence[Push]) -> Floats:
        """Give the logit differences `(statements, pushes)`.

        Each statement's are cached, so a killed run resumes.
        """
        model = self.model
        settings = digest(
            [
                [SOURCE_DIGEST, torch.__version__, transformers.__version__],
                [model.revision, model.base.revision, model.dtype, model.device.type],
                [self.layers, self._pushed.start, self._pushed.stop, self._answer_ids],
                [[push.vector.tolist(), push.ablate] for push in pushes],
            ]
        )

        def compute(statement: str) -> Tensors:
            differences = self.logit_differences(statement, pushes)
            if not np.isfinite(differences).all():
                raise ProbebookError(
                    f"{model.name} gave logits that are NaN or infinite. Push less hard, or "
                    "use the dtype float32 or bfloat16."
                )
            return {"differences": differences}

        rows = []
        for statement in tqdm(statements, model.name, unit=" statements", delay=1, smoothing=0):
            key = [settings, self.tokens(statement)]
            rows.append(cached("true_false", key, partial(compute, statement))["differences"])
        return np.array(rows)

    def logit_differences(self, statement: str, pushes: Sequence[Push]) -> Floats:
        """Give one statement's logit difference under each push.

        The tokens before the pushed ones run only once, if the model can go on from their keys.
        That is checked against a whole pass on the first statement.
        """
        if self._can_share_prefix is False:
            return self.by_whole_passes(statement, pushes)
        try:
            differences = self._by_shared_prefix(statement, pushes)
        except Exception as error:  # A model with a recurrent state has no keys to go on from.
            if is_out_of_memory(error) or isinstance(error, ProbebookError):
                raise
            return self.by_whole_passes(statement, pushes)
        if self._can_share_prefix is None:
            # Check the push that moves most. In a tie take the last, as the first may be no push.
            strongest = np.argsort(np.abs(differences - differences[0]), kind="stable")[-1]
            expected = self.by_whole_passes(statement, [pushes[strongest]])[0]
            gap = abs(expected - differences[strongest])
            self._can_share_prefix = bool(gap <= TOLERANCES[self.model.dtype])
        return differences if self._can_share_prefix else self.by_whole_passes(statement, pushes)

    @torch.inference_mode()
    def by_whole_passes(self, statement: str, pushes: Sequence[Push]) -> Floats:
        """Give `logit_differences` by a whole forward pass through `steer` for each push."""
        ids = self.tokens(statement)
        differences = []
        for vector, ablate in pushes:
            with steer(self.model.network, vector, self.layers, ablate=ablate, tokens=self._pushed):
                differences.append(self._difference(self._forward([ids])))
        return np.concatenate(differences)

    @torch.inference_mode()
    def _by_shared_prefix(self, statement: str, pushes: Sequence[Push]) -> Floats:
        network = self.model.network
        ids = self.tokens(statement)
        prefix, ending = ids[: self._pushed.start], ids[self._pushed.start :]
        cache_name = cache_argument(network)
        prefix_cache = self._forward([prefix])[cache_name]
        sites = find_sites(network, self.layers)
        batch_size = max(_BATCH_TOKENS // len(ids), 1)
        differences = []
        for start in range(0, len(pushes), batch_size):
            batch = pushes[start : start + batch_size]
            vectors = torch.tensor(np.array([push.vector for push in batch], np.float64))
            ablate = torch.tensor([push.ablate for push in batch])
            cache = copy.deepcopy(prefix_cache)
            cache.batch_repeat_interleave(len(batch))
            with hooked(network, sites, make_push(vectors, ablate), self._pushed):
                output = self._forward([ending] * len(batch), **{cache_name: cache})
            differences.append(self._difference(output))
        return np.concatenate(differences)

    def _forward(self, texts: list[list[int]], **options: Any) -> Any:
        """Run the network on texts of one length."""
        network = self.model.network
        if "logits_to_keep" in forward_arguments(network):
            options["logits_to_keep"] = 1
        ids = torch.tensor(texts, device=self.model.device)
        with network.get_output_embeddings().register_forward_hook(self._answers_in_float32):
            return network(input_ids=ids, use_cache=True, **options)

    def _difference(self, output: Any) -> Floats:
        false, true = output.logits[:, -1, self._answer_ids].cpu().double().numpy().T
        return true - false

    def _answers_in_float32(self, head: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        """Compute the two answers' logits again. In bfloat16 they come in steps of an eighth."""
        if type(head) is not nn.Linear or head.weight.is_meta:
            return logits
        weights = head.weight[self._answer_ids].float()
        bias = None if head.bias is None else head.bias[self._answer_ids].float()
        # In a model that is spread over devices, the states may come from another one.
        answers = nn.functional.linear(inputs[0].to(weights), weights, bias)
        logits = logits.float()
        logits[..., self._answer_ids] = answers.to(logits)
        return logits
