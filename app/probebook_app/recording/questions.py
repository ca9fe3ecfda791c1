"""The questions that the recorded interventions ask, their examples, and how hard they push."""

from typing import NamedTuple

# Chosen on the cities' training statements. A strength is in class gaps, at each layer.
PUSHED_LAYERS, SPAN, STRENGTH = [10, 11, 12, 13, 14], 2, 0.5
RANDOM_DIRECTIONS = 10
# None of these is in the data.
EXAMPLES = [
    ("A week has nine days.", 0),
    ("Ice is colder than steam.", 1),
    ("Lemons taste sour.", 1),
    ("The Nile flows through Canada.", 0),
]


class Run(NamedTuple):
    """One question about a topic's test statements. `words` answer it for a false and a true one.

    The probes' directions are pushed both ways at each of `strengths`, and the controls at
    `STRENGTH`. Only a `whole` run has the random directions, and the ablations.
    """

    topic: str
    question: str = " Verdict:"
    words: tuple[str, str] = ("False", "True")
    strengths: tuple[float, ...] = (STRENGTH,)
    whole: bool = False


RUNS = {
    "Spanish": Run("sp_en_trans", strengths=(0.25, STRENGTH, 1.0), whole=True),
    "cities": Run("cities", whole=True),
    "cities, question reversed": Run("cities", question=" Is that false?", words=("Yes", "No")),
}
