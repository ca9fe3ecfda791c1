import json
import socket
import time
from collections import Counter

import numpy as np
import pytest

from probebook import ProbebookError
from probebook_app.data.benchmarks import BENCHMARKS
from probebook_app.data.recipes import Recipe
from probebook_app.data.sampling import draw
from probebook_app.data.source import Source, open_source
from probebook_app.options import DataOptions


@pytest.mark.parametrize(
    ("name", "row", "true_ending"),
    [
        ("imdb", {"text": "t", "label": 1}, " positive"),
        ("amazon_polarity", {"title": "t", "content": "c", "label": 0}, " negative"),
        ("boolq", {"passage": "p", "question": "q", "label": 1}, " Yes"),
        ("rte", {"premise": "p", "hypothesis": "h", "label": 0}, " Yes"),
        ("rte", {"premise": "p", "hypothesis": "h", "label": 1}, " No"),
        ("ag_news", {"text": "t", "label": 1}, " sports"),
        ("ag_news", {"text": "t", "label": 3}, " technology"),
    ],
)
def test_the_label_points_at_the_true_statement(name, row, true_ending):
    for index in range(8):
        pair = BENCHMARKS[name].recipe.pair(row, index, seed=0)
        assert pair.texts[0][pair.label].endswith(true_ending)
        assert not pair.texts[0][1 - pair.label].endswith(true_ending)


def test_braces_in_the_text_stay_text():
    pair = Recipe(("{text} {{x}}", "Q: {text}"), ("no", "yes")).pair({"text": "{label}"}, 0, 0)
    assert pair.texts == (
        ("{label} {x} no", "{label} {x} yes"),
        ("Q: {label} no", "Q: {label} yes"),
    )


@pytest.mark.parametrize("template", ["{text.__class__}", "{text[0]}", "{text!r}", "{text:9}", "{"])
def test_a_template_is_never_an_expression(template):
    with pytest.raises(ProbebookError, match=r"template|no column"):
        Recipe((template,), ("no", "yes")).pair({"text": "t"}, 4, 0)


def news(count):
    rows = [
        {"text": f"story {k}" + " long" * 40 * (k % 5 == 0), "label": k % 7 % 4}
        for k in range(count)
    ]
    return Source("news", "file", rows, BENCHMARKS["ag_news"].recipe)


def short(pair):
    return len(pair.texts[0][0]) < 150


def test_a_sample_is_balanced_seeded_and_counts_what_it_leaves_out():
    source = news(900)
    sample, again, other = (draw(source, size=200, seed=seed, fits=short) for seed in (0, 0, 1))
    assert sample.pairs == again.pairs != other.pairs
    strata = [(source.rows[pair.row]["label"], pair.label) for pair in sample.pairs]
    assert set(Counter(strata).values()) == {25}
    assert set(Counter(s for s, t in zip(strata, sample.train, strict=True) if t).values()) == {15}
    assert all(pair.row % 5 for pair in sample.pairs)
    assert sample.examined - sample.too_long == 200 < sample.examined


def test_without_a_size_every_row_that_fits_is_kept_in_order():
    sample = draw(news(50), size=None, seed=0, fits=short)
    assert [pair.row for pair in sample.pairs] == [k for k in range(50) if k % 5]
    assert sample.too_long == 10


def test_too_few_rows_is_an_error():
    with pytest.raises(ProbebookError, match=r"fills only \d+ places .* --pairs"):
        draw(news(50), size=200, seed=0, fits=short)


@pytest.mark.parametrize("seed", range(5))
def test_copies_of_a_pair_stay_on_one_side(seed):
    texts = np.random.default_rng(seed).integers(30, size=100)
    rows = [{"negative": f"{k} no", "positive": f"{k} yes", "label": k % 2} for k in texts]
    train = draw(Source("s", "file", rows, Recipe()), size=None, seed=seed, fits=short).train
    assert train.any() and not train.all()
    assert not set(texts[train]) & set(texts[~train])


def test_a_benchmark_comes_from_a_local_folder(tmp_path):
    rows = [{"passage": "p", "question": "q", "label": 1}]
    local = DataOptions(data_dir=str(tmp_path))
    (tmp_path / "boolq.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert open_source("boolq", local).pair(0, 0).texts[0][1] == "p\nQuestion: q?\nAnswer: Yes"
    with pytest.raises(ProbebookError, match=r"neither rte\.jsonl"):
        open_source("rte", local)


def test_a_benchmark_is_asked_of_the_hub_by_its_id(monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda *_, **__: None)
    monkeypatch.setattr("datasets.load_dataset", lambda *a, **k: asked.append((a, k)) or [{}])
    open_source("boolq", DataOptions())
    assert asked == [(("aps/super_glue", "boolq"), {"split": "validation"})]


def test_a_silent_hub_is_given_up_on_and_the_local_option_named(monkeypatch):
    import huggingface_hub

    monkeypatch.setattr(huggingface_hub, "is_offline_mode", lambda: False)
    monkeypatch.setattr("probebook_app.data.hub.HUB_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("It waited to try again."))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        api = huggingface_hub.HfApi(f"http://127.0.0.1:{silent.getsockname()[1]}", token=False)
        monkeypatch.setattr(huggingface_hub, "dataset_info", api.dataset_info)
        with pytest.raises(ProbebookError, match=r"stanfordnlp/imdb.*--data-dir"):
            open_source("imdb", DataOptions())
