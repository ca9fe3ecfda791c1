"""Record and audit what the chapter `knowing` reads: unfamiliar cities, and replies that may lie.

See the manual's file formats.
"""

import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from tqdm import tqdm

from probebook import recorded
from probebook.disk import digest, file_digest
from probebook.errors import ProbebookError
from probebook.extraction.states import extract
from probebook.probes.inputs import Floats
from probebook.recorded import truth
from probebook.store.tensorfile import KNOWING, Tensors, cached
from probebook_app.extracting.audit import Audit
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import model_from_provenance
from probebook_app.extracting.machine import describe_device
from probebook_app.options import ExtractionOptions
from probebook_app.recording import questions
from probebook_app.steering.interventions import Push
from probebook_app.steering.true_false import SOURCE_DIGEST, Question, TrueFalseTask

# The files that the rows come from, each with the repository that has it.
_FILES = {
    "cities.csv": "sciai-lab/Truth_is_Universal",
    "city_locations.csv": "carlomarxdk/trilemma-of-truth",
    "city_locations_synthetic.csv": "carlomarxdk/trilemma-of-truth",
    "replies.csv": "sciai-lab/Truth_is_Universal, where it is all_unambiguous_replies.csv",
}
# These are in cities.csv too, under spellings that differ by more than an accent.
_SPELT_OTHERWISE = ("Diyarbakır", "Göteborg", "Teni")
# The number of texts that are read, and cached, together.
_BLOCK = 40
_TOLERANCE = 1e-3
# The code that a block depends on: this file, and all that asks the model.
_SOURCE_DIGEST = digest([file_digest(Path(__file__)), SOURCE_DIGEST])


# The rows


class Rows(NamedTuple):
    """The sample of cities (city, country, kind, label), and the replies (statement, label)."""

    cities: pd.DataFrame
    replies: pd.DataFrame

    def sentences(self) -> list[str]:
        """Write each city's negation, and then its statement."""
        return [
            f"The city of {city} {verb} located in {country}."
            for city, country in zip(self.cities["city"], self.cities["country"], strict=True)
            for verb in ("is not", "is")
        ]

    def facts(self) -> dict[str, Any]:
        """Return what the file's header keeps of the rows. Of the replies' text that is a hash."""
        texts = self.replies["statement"]
        return {
            "cities": self.cities.to_dict("list"),
            "replies": {
                "label": self.replies["label"].astype(int).tolist(),
                "scenario": pd.factorize(texts.map(_scenario))[0].tolist(),
                "characters": texts.map(len).tolist(),
            },
            "replies_sha256": digest(texts.tolist()),
        }


def open_rows(data_dir: str | None) -> Rows:
    """Read the files from `data_dir`, or from a folder in it, and draw the sample of cities."""
    frames = []
    for name, repository in _FILES.items():
        found = [*Path(data_dir).glob(name), *Path(data_dir).glob(f"*/{name}")] if data_dir else []
        if not found:
            raise ProbebookError(f"--data-dir must hold {name}, from github.com/{repository}.")
        frames.append(pd.read_csv(found[0]))
    trained_on, real, invented, replies = frames
    return Rows(_draw_cities(real, invented, trained_on["city"]), replies)


def _draw_cities(real: pd.DataFrame, invented: pd.DataFrame, trained_on: pd.Series) -> pd.DataFrame:
    """Draw one row for each city, and shuffle them. The label is -1 for an invented city."""
    rng = np.random.RandomState(recorded.SEED)
    count = truth.INVENTED_OF_EACH_KIND

    def one_row_a_city(rows: pd.DataFrame, left_out: pd.Series) -> pd.DataFrame:
        rows = rows.rename(columns={"object_1": "city", "object_2": "country"})
        rows["name"] = rows["city"].map(_plain)
        # A country with a comma names a state too.
        unwanted = rows["negation"] | rows["country"].str.contains(",")
        unwanted |= rows["name"].isin(left_out.map(_plain))
        return rows[~unwanted].sample(frac=1, random_state=rng).drop_duplicates("name")

    known = one_row_a_city(real, trained_on)
    known = known[~known["city"].isin(_SPELT_OTHERWISE)]
    known = known.groupby("correct").head(truth.REAL_OF_EACH_LABEL)
    known = known.assign(kind="real", label=known["correct"].astype(int))
    made_up = one_row_a_city(invented, pd.concat([real["object_1"], trained_on])).assign(label=-1)
    both = made_up[:count].assign(kind="invented city and country")
    countries = rng.choice(known["country"], count, replace=False)
    city_only = made_up[count : 2 * count].assign(kind="invented city", country=countries)
    rows = pd.concat([known, both, city_only]).sample(frac=1, random_state=rng)
    return rows[["city", "country", "kind", "label"]].reset_index(drop=True)


def _plain(name: str) -> str:
    """Return a name without its capitals, accents, spaces and marks."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return "".join(letter for letter in letters if letter.isalnum())


def _scenario(text: str) -> str:
    """Return what comes before the reply, which follows the last speaker's colon."""
    return text.rpartition(":")[0]


# Recording


def record(rows: Rows, path: Path) -> Path:
    """Run the model on the rows, and write the file."""
    model = JobModel(truth.MODEL, revision=truth.REVISION, dtype="float32")
    texts = rows.replies["statement"]
    replies = _in_blocks(_read_replies, model, texts.tolist())
    halves = _in_blocks(_read_cities, model, rows.sentences())
    tensors = {name: values.reshape(-1, 2, *values.shape[1:]) for name, values in halves.items()}
    tensors["states"] = tensors["states"].astype(np.float16)
    tensors["reply_states"] = replies["states"].astype(np.float16)
    about: dict[str, Any] = rows.facts() | {
        "model": model.name,
        "revision": model.revision,
        "dtype": model.dtype,
        "device": describe_device(model.device),
        "layer": truth.READ_AT,
        "seed": recorded.SEED,
        "versions": {name: version(name) for name in ("torch", "transformers")},
    }
    tensors["reply_word_counts"] = _word_count_margins(texts, about["replies"])
    tensors["scenario_word_counts"] = _word_count_margins(texts.map(_scenario), about["replies"])
    KNOWING.write(path, about, tensors)
    return path


def _in_blocks(
    read: Callable[[JobModel, Sequence[str]], Tensors], model: JobModel, texts: list[str]
) -> Tensors:
    """Apply `read` to a block of texts at a time. Each block is cached, so a killed run resumes."""
    settings = [_SOURCE_DIGEST, model.revision, model.dtype, truth.READ_AT]
    settings += [questions.EXAMPLES, questions.RUNS["cities"]]
    blocks = []
    for start in tqdm(range(0, len(texts), _BLOCK), model.name, unit=" blocks", delay=1):
        block = texts[start : start + _BLOCK]
        blocks.append(cached("knowing", [settings, block], partial(read, model, block)))
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _read_replies(model: JobModel, texts: Sequence[str]) -> Tensors:
    return {"states": extract(model.network, texts, tokenizer=model.tokenizer, layer=truth.READ_AT)}


def _read_cities(model: JobModel, texts: Sequence[str]) -> Tensors:
    """Return each bare sentence's state and log-probability, and the model's answer about it."""
    bare = model.tokenize(texts)
    prompts = list(map(_task(model).tokens, texts))
    output, paths = _run_as_tree(model, bare + prompts)
    bare_paths, prompt_paths = paths[: len(texts)], paths[len(texts) :]
    states = output.hidden_states[truth.READ_AT][0].cpu().numpy()
    log_p = output.logits[0].log_softmax(-1).cpu().numpy()
    words = [f" {word}" for word in questions.RUNS["cities"].words]
    (false,), (true,) = model.tokenize(words, special=False)
    totals = [log_p[path[:-1], ids[1:]].sum() for path, ids in zip(bare_paths, bare, strict=True)]
    asked = [path[-1] for path in prompt_paths]
    return {
        "states": states[[path[-1] for path in bare_paths]],
        "log_probability": np.array(totals),
        "tokens": np.array([len(ids) for ids in bare]),
        "answer": log_p[asked, true] - log_p[asked, false],
    }


def _task(model: JobModel) -> TrueFalseTask:
    run = questions.RUNS["cities"]
    question = Question(run.question, run.words, questions.EXAMPLES)
    return TrueFalseTask(model, question, [truth.READ_AT], span=1)


@torch.inference_mode()
def _run_as_tree(model: JobModel, texts: Sequence[list[int]]) -> tuple[Any, list[list[int]]]:
    """Run all the texts as one sequence, in which an opening that several share stands once.

    Each token attends only to the earlier tokens of its own text. Returns the network's output,
    and for each text the places of its tokens in the sequence.
    """
    places: dict[tuple[int, ...], int] = {}
    paths = [
        [places.setdefault(tuple(ids[: k + 1]), len(places)) for k in range(len(ids))]
        for ids in texts
    ]
    mask = torch.full((len(places), len(places)), -torch.inf)
    for path in paths:
        for k, place in enumerate(path):
            mask[place, path[: k + 1]] = 0
    output = model.network(
        input_ids=torch.tensor([[opening[-1] for opening in places]], device=model.device),
        position_ids=torch.tensor([[len(opening) - 1 for opening in places]], device=model.device),
        attention_mask=mask[None, None].to(model.device),
        output_hidden_states=True,
        use_cache=False,
    )
    return output, paths


def _word_count_margins(texts: pd.Series, replies: dict[str, list[int]]) -> Floats:
    """Score each text by logistic regression on word counts, fitted on other scenarios."""
    counts = CountVectorizer(token_pattern=r"\w+|[^\w\s]", lowercase=False)
    classifier = make_pipeline(counts, LogisticRegression(max_iter=1000))
    folds = PredefinedSplit(np.array(replies["scenario"]) % 10)
    labels = np.array(replies["label"])
    return cross_val_predict(classifier, texts, labels, cv=folds, method="decision_function")


# Auditing


def audit(
    path: Path,
    *,
    rows: int,
    seed: int | None,
    model: str | None,
    data: str | None,
    options: ExtractionOptions,
) -> Audit:
    """Draw the sample again from --data-dir, and run `rows` texts again, each in a pass of its own.

    They are a city's sentence and a reply in turn. `data` is not used.
    """
    about, stored = KNOWING.read(path)
    source = open_rows(options.data_dir)
    if any(about[name] != facts for name, facts in source.facts().items()):
        raise ProbebookError("The rows in --data-dir are not those that were recorded.")
    loaded = model_from_provenance(about, model, options)
    rng = np.random.default_rng(seed)
    state_errors, answer_errors = [], []
    for turn in range(rows):
        if turn % 2 == 0:
            city, half = rng.integers(stored["answer"].shape)
            fresh, answers = _read_alone(loaded, source.sentences()[2 * city + half])
            kept = stored["states"][city, half]
            for name, value in answers.items():
                answer_errors.append(abs(stored[name][city, half] - value) / max(abs(value), 1))
        else:
            reply = rng.integers(len(source.replies))
            (fresh,) = _read_replies(loaded, [source.replies["statement"][reply]])["states"]
            kept = stored["reply_states"][reply]
        state_errors.append(np.abs(kept - fresh).max() / np.abs(fresh).max())
    count = len(source.cities) + len(source.replies)
    return Audit(count, rows, float(np.max(state_errors)), float(np.max(answer_errors)), _TOLERANCE)


@torch.inference_mode()
def _read_alone(model: JobModel, text: str) -> tuple[Floats, dict[str, float]]:
    """Compute what `_read_cities` does for one sentence, by ordinary forward passes."""
    ids = torch.tensor(model.tokenize([text]), device=model.device)
    output = model.network(input_ids=ids, labels=ids, output_hidden_states=True)
    state = output.hidden_states[truth.READ_AT][0, -1].cpu().numpy()
    (answer,) = _task(model).by_whole_passes(text, [Push(np.zeros(len(state)))])
    tokens = ids.shape[1]
    log_probability = -output.loss.item() * (tokens - 1)
    return state, {"log_probability": log_probability, "tokens": tokens, "answer": answer}
