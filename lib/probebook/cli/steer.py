"""The command that asks whether a model uses a probe's direction."""

import math
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from probebook.errors import ProbebookError, notify
from probebook.options import ExtractionOptions, given_options

_BAND = 5


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "--layers", type=int, nargs="+", metavar="N",
        help=f"where to push (default: the {_BAND} layers that end at the probe's)",
    )  # fmt: skip
    command.add_argument(
        "--strengths", type=float, nargs="+", default=[0.25, 0.5, 1.0], metavar="GAPS",
        help="in class gaps, at each layer (default: 0.25 0.5 1)",
    )  # fmt: skip
    command.add_argument(
        "--tokens", type=int, default=2, metavar="N",
        help="push at this many of a statement's last tokens (default: 2)",
    )  # fmt: skip
    command.add_argument(
        "--question", default="Verdict:", metavar="TEXT",
        help="what follows each statement (default: 'Verdict:')",
    )  # fmt: skip
    command.add_argument(
        "--words", nargs=2, default=["False", "True"], metavar=("FALSE", "TRUE"),
        help="its answer for a false statement, and for a true one (default: False True)",
    )  # fmt: skip
    command.add_argument(
        "--rows", type=int, default=40, metavar="N", help="the most rows to try (default: 40)"
    )
    command.add_argument("--seed", type=int, default=0, help="seeds the rows and the controls")
    command.add_argument("--json", action="store_true", help="print a list of objects")


def steer(arguments: Namespace) -> None:
    """Push the model along a saved probe's direction, and report the change in its verdicts."""
    _check(arguments)
    import numpy as np

    from probebook.extraction.jobs import Fits
    from probebook.extraction.model import model_of
    from probebook.probes.steering_vector import steering_vector
    from probebook.steering.held_out import choose_rows, statement_of
    from probebook.steering.verdicts import Examiner, Question, measure
    from probebook.store.activations import open_like
    from probebook.store.saved import load_probe

    probe: Any = load_probe(arguments.probe)
    about, options = probe.about_, ExtractionOptions(**given_options(arguments))
    if not {"model", "revision", "layer", "templates"} <= about.keys():
        raise ProbebookError(f"{arguments.probe} does not name its model. Use pb.steer.")
    found = steering_vector(probe)
    source = open_like(about, arguments.data, options)
    model = model_of(about, arguments.model, options)
    fits = Fits([model], arguments.max_tokens or about["max_tokens"])
    examples, rows = choose_rows(source, about, arguments.rows, arguments.seed, fits)
    false, true = (word.strip() for word in arguments.words)
    shown = [(statement_of(pair), pair.label or 0) for pair in examples]
    question = Question(f" {arguments.question.strip()}", (false, true), shown)
    band = range(max(about["layer"] - _BAND + 1, min(about["layer"], 1)), about["layer"] + 1)
    examiner = Examiner(model, question, arguments.layers or band, arguments.tokens)
    if (last := model.depths["decoder"]) in examiner.layers:
        raise ProbebookError(
            f"Layer {last} is the last, so no later token reads it, and a push there cannot reach "
            f"the verdict. Fit the probe at a middle layer, such as {last * 3 // 5}, or give "
            "--layers below the last."
        )
    if model.chat_template:
        notify("The probe read the chat format, but the verdicts are asked for in plain text.")
    statements, labels = list(map(statement_of, rows)), np.array([pair.label for pair in rows])
    if arguments.tokens > (fewest := min(map(len, model.tokenize(statements, special=False)))):
        raise ProbebookError(f"--tokens must be at most {fewest}, the shortest statement's length.")
    frame = measure(examiner, statements, labels, found.vector, arguments.strengths, arguments.seed)
    print(
        f"{model.name}, {len(rows)} held-out rows of {source.name}. Pushed at layers "
        f"{', '.join(map(str, examiner.layers))}; one class gap is {found.gap:.3g} long.",
        file=sys.stderr if arguments.json else sys.stdout,
    )
    if arguments.json:
        print(frame.to_json(orient="records", indent=2))
    else:
        print(frame.to_string(index=False, na_rep="", float_format="{:.2f}".format))
    if frame["low"][0] <= 0.5:
        notify(
            f"Untouched, {model.name} cannot be shown to do this task: its accuracy of "
            f"{frame['accuracy'][0]:.2f} is not clearly above chance. So a changed verdict is no "
            "sign that it uses this direction to judge truth. Try more --rows, another "
            "--question, or a larger model."
        )


def _check(arguments: Namespace) -> None:
    for name, least in {"rows": 10, "tokens": 1, "seed": 0}.items():
        if not least <= getattr(arguments, name) < 2**32:
            raise ProbebookError(f"--{name} must be at least {least}, and below 2³².")
    if not all(0 < size < math.inf for size in arguments.strengths):
        raise ProbebookError("--strengths must be above 0. Each is pushed in both directions.")
    if not all(text.strip() for text in (arguments.question, *arguments.words)):
        raise ProbebookError("--question and --words must not be blank.")
