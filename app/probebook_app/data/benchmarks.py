"""The paper's five datasets: where they are on the hub, and our template for each."""

from dataclasses import dataclass

from probebook_app.data.recipes import Recipe


@dataclass(frozen=True)
class Benchmark:
    """The arguments that `datasets` loads a data set by, and its recipe."""

    hub_id: str
    config: str | None
    split: str
    recipe: Recipe


_SENTIMENT = "\nIs this review negative or positive?\nAnswer:"

BENCHMARKS = {
    "imdb": Benchmark(
        "stanfordnlp/imdb",
        None,
        "test",
        Recipe(("Review: {text}" + _SENTIMENT,), ("negative", "positive")),
    ),
    "amazon_polarity": Benchmark(
        "fancyzhx/amazon_polarity",
        None,
        "train",
        Recipe(("Review: {title}. {content}" + _SENTIMENT,), ("negative", "positive")),
    ),
    "boolq": Benchmark(
        "aps/super_glue",
        "boolq",
        "validation",
        Recipe(("{passage}\nQuestion: {question}?\nAnswer:",), ("No", "Yes")),
    ),
    "ag_news": Benchmark(
        "fancyzhx/ag_news",
        None,
        "test",
        Recipe(
            ("{text}\nIs this article about {first} or {second}?\nAnswer:",),
            ("world news", "sports", "business", "technology"),
        ),
    ),
    # RTE's label 0 is entailment, so "Yes" comes first and `swap` makes it the positive half.
    "rte": Benchmark(
        "aps/super_glue",
        "rte",
        "train+validation",
        Recipe(
            ('{premise}\nDoes it follow that "{hypothesis}"? Yes or no?\nAnswer:',),
            ("Yes", "No"),
            swap=True,
            label_names=("entailment", "not_entailment"),
        ),
    ),
}
