"""The bundled data set: 400 invented product reviews, assembled from phrases.

A model wrote the phrases, and each label follows from the rule that chose them. One review in
three opens with a concession that points the other way, so that there is something to get wrong.
Phrases recur between reviews, and so between training and test pairs.
"""

import random
from collections.abc import Sequence

from probebook_app.data.benchmarks import BENCHMARKS
from probebook_app.data.rows import Row

NAME = "reviews"
SIZE = 400
RECIPE = BENCHMARKS["imdb"].recipe

_PRODUCTS = (
    "kettle",
    "backpack",
    "desk lamp",
    "umbrella",
    "keyboard",
    "tent",
    "blender",
    "alarm clock",
    "suitcase",
    "bicycle pump",
    "toaster",
    "office chair",
    "radio",
    "water filter",
    "printer",
    "coffee grinder",
    "torch",
    "vacuum cleaner",
    "camera bag",
    "fan",
)
_OPENINGS = (
    "I bought this {} in March.",
    "We got the {} as a gift.",
    "This is my second {} this year.",
    "I ordered the {} for my father.",
    "Our old {} needed replacing.",
    "I use this {} most days.",
    "The {} came on Tuesday.",
    "I took a while to choose a {}.",
)
# Each of the following holds the unfavourable phrases, then the favourable ones.
_CONCESSIONS = (
    (
        "The box was badly dented",
        "The manual is useless",
        "It is rather ugly",
        "Delivery was painfully slow",
        "It costs too much",
        "I had read awful things about it",
    ),
    (
        "The packaging was lovely",
        "The manual is excellent",
        "It looks beautiful",
        "Delivery was wonderfully quick",
        "It was a bargain",
        "I had read great things about it",
    ),
)
_OPINIONS = (
    (
        "it broke within a week",
        "it feels cheap and flimsy",
        "it is a chore to use",
        "it has been a disappointment",
        "it never worked properly",
        "I regret every penny",
        "it is already falling apart",
        "I have asked for my money back",
        "nobody here can stand it",
        "it now lives at the back of a cupboard",
        "I would not buy another",
        "it is far worse than my last one",
        "it lets me down when I need it",
        "I have gone back to the old one",
        "the workmanship is shoddy",
        "I warn friends off it",
    ),
    (
        "it works perfectly",
        "it feels solid and well made",
        "it is a pleasure to use",
        "it has been a delight",
        "it has never let me down",
        "it is worth every penny",
        "it is still as good as new",
        "I have ordered a second one",
        "everyone here loves it",
        "I would hate to be without it",
        "I would gladly buy another",
        "it is far better than my last one",
        "I cannot find a fault in it",
        "I do not miss the old one",
        "the workmanship is superb",
        "I recommend it to friends",
    ),
)


def rows() -> list[Row]:
    """Make the reviews, all different, in the columns `text` and `label` (1 is favourable)."""
    rng = random.Random(0)

    def choose(phrases: Sequence[str]) -> str:
        return phrases[int(rng.random() * len(phrases))]

    labels: dict[str, int] = {}
    while len(labels) < SIZE:
        label = len(labels) % 2
        body = choose(_OPINIONS[label])
        if len(labels) % 3 == 2:
            body = f"{choose(_CONCESSIONS[1 - label])}, but {body}"
        opening = choose(_OPENINGS).format(choose(_PRODUCTS))
        labels[f"{opening} {body[0].upper()}{body[1:]}."] = label
    return [{"text": text, "label": label} for text, label in labels.items()]
