"""The commands that use a saved probe: score, export and steer.

A command's docstring is its help text. Each imports its heavy modules only when it runs.
"""

import io
import json
import math
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probebook.errors import ProbebookError, notify
from probebook_app.cli.output import as_json, printing_to_stderr
from probebook_app.options import ExtractionOptions, flag, given_options

if TYPE_CHECKING:
    import pandas as pd

    from probebook_app.data.source import Source
    from probebook_app.extracting.job_model import JobModel

# How many layers `steer` pushes at, unless --layers names them.
STEERED_LAYERS = 5
# The options that change a text's state, and so must be those that a probe was fitted with.
READING_OPTIONS = ("pool", "chat_template", "revision", "dtype")


def score(arguments: Namespace) -> None:
    """Apply a saved probe to new rows, and print its answers as JSON Lines."""
    with printing_to_stderr():
        lines, notes = _scored_rows(arguments)
    try:
        for line in lines:
            print(json.dumps(line))
        sys.stdout.flush()
    finally:  # The notes come last so that they stay in sight, and come even under `| head`.
        for note in notes:
            print(note, file=sys.stderr)


def _scored_rows(arguments: Namespace) -> tuple[list[dict[str, Any]], list[str]]:
    """Return what `score` prints for each row, and its notes on them all."""
    import numpy as np

    from probebook_app.data.pairs import answer_order
    from probebook_app.data.sanity import report_label_meanings
    from probebook_app.extracting.jobs import LengthFilter, check_read_position, extract_states
    from probebook_app.probing import applying
    from probebook_app.probing.lines import score_line
    from probebook_app.probing.merging import merged_files

    probe, about, options = _load_probe(arguments)
    if arguments.centre == "own" and not (merged_files(about) and probe._file_means):
        raise ProbebookError("--centre own is for a probe that was fitted on several files.")
    source = _open_rows(arguments.data, about, options).in_given_order()
    applying.check_probe_can_read(probe, source)
    # A row is a list of pairs. It has several if it has more than two answers to choose from.
    rows = [source.pairs_to_score(index, about["seed"]) for index in range(len(source.rows))]
    filled = [row for row in rows if row]
    if not filled:
        raise ProbebookError(f"Every row of {source.name} has an empty text.")
    if len(filled) < len(rows):
        empty = len(rows) - len(filled)
        notify(f"{empty} rows have an empty text, and get null: first row {rows.index([]) + 1}.")

    model, part, layer = _open_model(arguments.model, about, options, source)
    is_short = LengthFilter([model], options.max_tokens)
    short_rows = [row for row in filled if all(is_short(pair) for pair in row)]
    check_read_position(model, source, filled[0][0])
    report_label_meanings(source, [row[0] for row in filled])
    too_long = len(filled) - len(short_rows)
    if too_long:
        notify(f"{too_long} rows are too long, and get null. {is_short.advice()}")
    if arguments.centre == "own" and len(short_rows) < applying.FEWEST_FOR_A_MEAN:
        raise ProbebookError(
            f"--centre own takes {applying.FEWEST_FOR_A_MEAN} rows or more, true and false alike, "
            f"and {source.name} has {len(short_rows)}. Leave it out."
        )

    pairs = [pair for row in short_rows for pair in row]
    margin_by_pair, notes = {}, []
    measures_by_pair: dict[str, Any] = {name: {} for name in applying.measure_names(probe)}
    if pairs:
        by_part = extract_states(model, pairs, {part: [layer]}, cache=True, pool=options.pool)
        states = by_part[part][..., 0, :]
        applying.check_shape(probe, states)
        centred = applying.centred_on(probe, states) if arguments.centre == "own" else probe
        order = np.array(answer_order(pairs, by_word=about.get("answers_by_word", False)))
        margins, measures = applying.margins_and_measures(centred, states, order)
        margin_by_pair = dict(zip(pairs, margins.tolist(), strict=True))
        for name, values in measures.items():
            measures_by_pair[name] = dict(zip(pairs, values.tolist(), strict=True))
        seen = applying.seen_in_training(about, source, pairs)
        notes = applying.accuracy_report(pairs, margins, seen)
        doubt = applying.doubt_about_seen(about, source)
        if notes and doubt:
            notes.append(doubt)
        # Centring on their own mean would hide how far the rows are from the training data.
        notes += applying.shift_warnings(probe, states, order, margins)

    lines = [
        score_line(source, index, row, margin_by_pair, measures_by_pair)
        for index, row in enumerate(rows)
    ]
    if about.get("sign") == "unknown":
        lines = [line | {"sign_known": False} for line in lines]
    return lines, notes


def export(arguments: Namespace) -> None:
    """Write a saved probe's vectors for reading and for steering, in raw space, as an .npz."""
    import numpy as np

    from probebook.disk import write_atomically
    from probebook_app.probing.export import export_arrays

    if arguments.out.exists():
        raise ProbebookError(f"{arguments.out} exists. Choose another --out.")
    arrays = export_arrays(_read_probe(arguments))
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(arguments.out, content.getvalue())
    print(arrays["readme"], file=sys.stderr)


def steer(arguments: Namespace) -> None:
    """Push the model along a saved probe's direction, and report the change in its answers."""
    _check_steering_flags(arguments)
    with printing_to_stderr():
        heading, frame, model_name = _steering_report(arguments)
    if arguments.json:
        print(heading, file=sys.stderr)
        print(as_json(frame))
    else:
        print(heading)
        print(frame.to_string(index=False, na_rep="", float_format="{:.2f}".format))
    untouched = frame.iloc[0]
    if untouched["low"] <= 0.5:
        notify(
            f"Untouched, {model_name} cannot be shown to do this task: its accuracy of "
            f"{untouched['accuracy']:.2f} is not clearly above chance. So a changed answer is no "
            "sign that it uses this direction to judge truth. Try more --rows, another "
            "--question, or a larger model."
        )


def _steering_report(arguments: Namespace) -> tuple[str, "pd.DataFrame", str]:
    """Run the experiment, and return its heading, its table and the model's name."""
    import numpy as np

    from probebook.probes.steering_vector import steering_vector
    from probebook_app.extracting.jobs import LengthFilter, extract_states
    from probebook_app.probing.applying import difference_of_means, doubt_about_seen
    from probebook_app.steering.experiment import choose_rows, measure, statement_of
    from probebook_app.steering.true_false import Question, TrueFalseTask

    probe, about, options = _load_probe(arguments)
    source = _open_rows(arguments.data, about, options)
    model, part, layer = _open_model(arguments.model, about, options, source)

    is_short = LengthFilter([model], options.max_tokens)
    example_rows, rows = choose_rows(source, about, arguments.rows, arguments.seed, is_short)
    examples = [(statement_of(pair), pair.label or 0) for pair in example_rows]
    false_word, true_word = (word.strip() for word in arguments.words)
    question = Question(f" {arguments.question.strip()}", (false_word, true_word), examples)
    layers = arguments.layers or _layers_up_to(layer)
    task = TrueFalseTask(model, question, layers, arguments.tokens)

    last = model.depths["decoder"]
    if last in task.layers:
        raise ProbebookError(
            f"Layer {last} is the last, so no later token reads it, and a push there cannot reach "
            f"the answer. Fit the probe at a middle layer, such as {last * 3 // 5}, or give "
            "--layers below the last."
        )
    if model.chat_template:
        notify("The probe read the chat format, but the answers are asked for in plain text.")
    statements = [statement_of(pair) for pair in rows]
    labels = np.array([pair.label for pair in rows])
    fewest = min(len(tokens) for tokens in model.tokenize(statements, special=False))
    if arguments.tokens > fewest:
        raise ProbebookError(f"--tokens must be at most {fewest}, the shortest statement's length.")

    # A probe that was fitted in Python does not hold its class gap.
    if not hasattr(probe, "class_difference_"):
        notify(f"The probe does not hold its class gap, so it is measured on the {len(rows)} rows.")
        by_part = extract_states(model, rows, {part: [layer]}, cache=True, pool=options.pool)
        probe.class_difference_ = difference_of_means(probe, by_part[part][..., 0, :], labels)
    push = steering_vector(probe)
    doubt = doubt_about_seen(about, source)
    if doubt and "trained_on" in about:  # Otherwise `choose_rows` has said so.
        notify(doubt)
    noun = "rows" if doubt else "held-out rows"

    frame = measure(task, statements, labels, push.vector, arguments.strengths, arguments.seed)
    heading = (
        f"{model.name}, {len(rows)} {noun} of {source.name}. Pushed at layers "
        f"{', '.join(map(str, task.layers))}; one class gap is {push.gap:.3g} long."
    )
    return heading, frame, model.name


def _layers_up_to(layer: int) -> range:
    """Return the layers that end at the probe's, without the embeddings unless it reads those."""
    if layer == 0:
        return range(1)
    return range(max(layer - STEERED_LAYERS + 1, 1), layer + 1)


def _check_steering_flags(arguments: Namespace) -> None:
    for name, least in {"rows": 10, "tokens": 1, "seed": 0}.items():
        if not least <= getattr(arguments, name) < 2**32:
            raise ProbebookError(f"--{name} must be at least {least}, and below 2³².")
    if not all(0 < strength < math.inf for strength in arguments.strengths):
        raise ProbebookError("--strengths must be above 0. Each is pushed in both directions.")
    if not all(text.strip() for text in (arguments.question, *arguments.words)):
        raise ProbebookError("--question and --words must not be blank.")


# What `score` and `steer` share: the probe, its rows and its model.


def _read_probe(arguments: Namespace) -> Any:
    """Read the probe's file, and refuse a `pb.GPP`, which has no direction or normalisation."""
    from probebook.gpp.estimator import GPP
    from probebook.store.saved_probes import load_probe

    probe = load_probe(arguments.probe)
    if isinstance(probe, GPP):
        raise ProbebookError(
            f"{arguments.probe} holds a pb.GPP, which reads arrays. In Python, call "
            "pb.load_probe(path).measures(X). For the commands, use `probebook fit --method gpp`."
        )
    return probe


def _load_probe(arguments: Namespace) -> tuple[Any, dict[str, Any], ExtractionOptions]:
    """Return the probe, its description completed by the flags, and the options to read rows with.

    A probe that was saved from Python, or fitted on an `.npz`, may say little or nothing.
    """
    probe = _read_probe(arguments)
    about = {name: value for name, value in probe.about_.items() if value is not None}
    if _has_provenance(about):
        about.setdefault("pool", "last")
    for name in ("layer", "part", *READING_OPTIONS):
        given = getattr(arguments, name)
        if given is not None and about.setdefault(name, given) != given:
            raise ProbebookError(
                f"{arguments.probe} was fitted with the {name} {about[name]}. Leave out "
                f"{flag(name)}."
            )
    if arguments.model:
        about.setdefault("model", arguments.model)
    missing = [name for name in ("model", "layer") if name not in about]
    if missing:
        raise ProbebookError(
            f"{arguments.probe} does not say which {' and '.join(missing)} it reads. Give "
            f"{' and '.join(map(flag, missing))}."
        )
    if not isinstance(about["model"], str) or not isinstance(about["layer"], int):
        raise ProbebookError(
            f"{arguments.probe} must give a model's name and a layer's number, not "
            f"{about['model']!r} and {about['layer']!r}. Save it again with those."
        )
    about.setdefault("seed", ExtractionOptions.sample_seed)
    about.setdefault("extractor_version", probe._extractor_version)
    stored = {name: about[name] for name in (*READING_OPTIONS, "max_tokens") if name in about}
    return probe, about, ExtractionOptions(**stored | given_options(arguments))


def _has_provenance(about: dict[str, Any]) -> bool:
    """Tell whether a probe has an activation file's whole record of its model and its recipe."""
    return {"model", "revision", "templates"} <= about.keys()


def _open_rows(data: str, about: dict[str, Any], options: ExtractionOptions) -> "Source":
    """Open new rows with the probe's recipe, if it has one.

    A probe of several files has a recipe from each. That of a file with this name is tried first,
    and then the others in order, until one finds its columns.
    """
    from probebook_app.data.sanity import check_new_labels
    from probebook_app.data.source import open_source
    from probebook_app.data.stored import open_with_stored_recipe
    from probebook_app.probing.merging import merged_files

    records = [record for record in merged_files(about) or [about] if "templates" in record]
    if not records:
        source = open_source(data, options)
        check_new_labels(source, about["seed"])
        return source
    records.sort(key=lambda record: record.get("data") != Path(data).name)
    errors = []
    for record in records:
        try:
            return open_with_stored_recipe(dict(record), data, options)
        except ProbebookError as error:
            errors.append(error)
    raise errors[0]


def _open_model(
    location: str | None, about: dict[str, Any], options: ExtractionOptions, source: "Source"
) -> tuple["JobModel", str, int]:
    """Return the probe's model, and the part and the layer that it reads, counted from 0."""
    from probebook_app.data.recipes import is_legacy
    from probebook_app.extracting.job_model import JobModel
    from probebook_app.extracting.jobs import model_from_provenance

    if _has_provenance(about):
        model = model_from_provenance(about, location, options)
    else:
        settings = options.for_model()
        settings["chat_template"] = bool(options.chat_template)
        model = JobModel(location or about["model"], legacy=is_legacy(about), **settings)
        is_in_doubt = options.chat_template is None and source.recipe.templates and not model.legacy
        if is_in_doubt and model.tokenizer.chat_template:
            raise ProbebookError(
                f"The probe does not say whether its prompts went through the chat template of "
                f"{model.name}. Give --chat-template or --no-chat-template."
            )
    if model.legacy and source.recipe.messages:
        notify("The probe was fitted on roles and contents alone, so no other key is read.")
    part = about.get("part", model.parts_to_pool(options.pool)[-1])
    (layer,) = model.layers(part, about["layer"])
    return model, part, layer
