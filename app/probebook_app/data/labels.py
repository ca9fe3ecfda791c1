"""Work out which answer a label picks. Where that is not evident, the user must say."""

import functools
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

from probebook.errors import ProbebookError

# The answers of each template. A label picks the same index in all of them.
AnswerSets = tuple[tuple[str, ...], ...]
# What --label-map calls the halves of a ready pair.
HALVES = ("negative", "positive")
# And what it calls a statement's truth.
TRUTHS = ("false", "true")

MISSING = ("", "-1", "na", "n/a", "nan", "null", "none")
_TRUE_LABELS = ("true", "yes", "t", "y")
_FALSE_LABELS = ("false", "no", "f", "n")
# An answer says yes or no if it is one of these words, perhaps with "not" and filler words.
_YES_WORDS = (
    *_TRUE_LABELS,
    *("correct", "right", "agree", "positive", "entailment", "valid", "accurate", "good"),
    *("ja", "oui", "sí", "sì", "sim", "wahr", "vrai"),
)
_NO_WORDS = (
    *_FALSE_LABELS,
    *("incorrect", "wrong", "disagree", "negative", "untrue", "invalid", "inaccurate", "bad"),
    *("nein", "nee", "non", "não", "falsch", "faux"),
)
_FILLERS = {"i", "it", "that", "this", "the", "is", "s", "do", "statement", "claim", "answer"}
# "No, it is not" and "No it isn't" mean no. "No doubt" does not.
_OPENING = re.compile(r"(yes|no)(\s*[,.;:!–—]|\s+(-|(i|it|he|she|we|you|they|that|this|there)\b))")


def plain_label(text: str) -> str:
    """Put a label in lower case, and write a whole number such as 1.0 or 1,00 as 1."""
    plain = unicodedata.normalize("NFKC", text).strip().casefold().replace("−", "-")
    if re.fullmatch(r"[+-]?\d{1,9}(\.\d*|,00?)?(e[+-]?\d{1,2})?", plain):
        number = float(plain.replace(",", "."))
        return str(int(number)) if number.is_integer() else plain
    return plain


# Without --label-map


@functools.lru_cache(1024)
def pick_answer(label: str, sets: AnswerSets, names: tuple[str, ...]) -> int | None:
    """Return the index of the answer that a plain label picks, or None for a missing label.

    A label may be an index, an answer's text, a word for yes or no, or one of `names`: the data
    set's own words for the labels 0, 1, … A ready pair has no `sets`.
    """
    count = len(sets[0]) if sets else 2
    indices = _answers_spelled(label, sets) if label else set()
    if label in map(str, range(count)):
        if indices - {int(label)}:
            raise _unclear(label, "which could be an answer's text or its index", sets)
        return int(label)
    if not indices and label in MISSING:
        return None
    if label in _TRUE_LABELS + _FALSE_LABELS:
        for answers in sets or [HALVES]:
            index = answer_that_means(label, answers)
            if index is not None:
                indices.add(index)
    if not indices:
        plain_names = [plain_label(name) for name in names[:count]]
        if label in plain_names:
            return plain_names.index(label)
        what = "answer" if sets else "half"
        raise _unclear(label, f"which is not 0 to {count - 1} and names no {what} clearly", sets)
    if len(indices) > 1:
        raise _unclear(label, "which fits answers in different places", sets)
    return indices.pop()


def _unclear(label: str, why: str, sets: AnswerSets) -> ProbebookError:
    answers = sets[0] if sets else HALVES
    choices = [answer[:40] for answer in answers[:12]]
    return ProbebookError(
        f"holds {label[:60]!r}, {why}. Say what each label picks with --label-map LABEL=ANSWER …, "
        f"where ANSWER is one of {choices} or its index from 0."
    )


def answer_that_means(word: str, answers: Sequence[str]) -> int | None:
    """Return the index of the answer that is `word`, or that says yes or no as it does."""
    same = _answers_spelled(plain_label(word), [answers])
    if len(same) == 1:
        return same.pop()
    wanted = _says_yes(word)
    meanings = [_says_yes(answer) for answer in answers]
    if wanted is None or meanings.count(True) != 1 or meanings.count(False) != 1:
        return None
    return meanings.index(wanted)


def _answers_spelled(label: str, sets: Iterable[Sequence[str]]) -> set[int]:
    """Return the indices of the answers that are this text.

    If none is, and the label has a letter, brackets are ignored: A is also (A), and a is {a}.
    """
    answers = [(k, plain_label(text)) for texts in sets for k, text in enumerate(texts)]
    exact = {k for k, text in answers if text == label}
    has_letter = re.search(r"[^\W\d]", label)
    if exact or not has_letter:
        return exact
    return {k for k, text in answers if text.strip("()[]{}.:!") == label.strip("()[].:!")}


def _says_yes(text: str) -> bool | None:
    """Return True if a text says yes, False if it says no, and None if it says anything else."""
    plain = plain_label(text)
    opening = _OPENING.match(plain)
    if opening:
        return opening[1] == "yes"
    words = re.findall(r"[^\W_]+", re.sub(r"n['’]t\b", " not", plain))
    rest = [word for word in words if word not in _FILLERS and word != "not"]
    if len(rest) != 1 or rest[0] not in _YES_WORDS + _NO_WORDS:
        return None
    is_negated = words.count("not") % 2 == 1
    return rest[0] in (_NO_WORDS if is_negated else _YES_WORDS)


# With --label-map


def pick_mapped_answer(
    label: str, label_map: dict[str, int | None], names: tuple[str, ...]
) -> int | None:
    """Return the index of the answer that the user's map gives a plain label, or None.

    Only the map decides, since mixing it with `pick_answer` could invert a label. It may call a
    label by its number, or by the data set's own word for it in `names`.
    """
    plain_names = [plain_label(name) for name in names]
    aliases = {name: str(k) for k, name in enumerate(plain_names)}
    aliases |= {str(k): name for k, name in enumerate(plain_names)}
    keys = [label, aliases.get(label)]
    # Names may be numbers too, counted from 1. A map that holds only names means the names.
    if label_map.keys() <= set(plain_names):
        keys.reverse()
    for key in keys:
        if key in label_map:
            return label_map[key]
    if label in MISSING:
        return None
    raise ProbebookError(
        f"holds {label[:60]!r}, which --label-map leaves out. Add it, or write "
        f"{shlex.quote(label[:60] + '=')} to leave its rows unlabelled."
    )


def read_label_map(entries: Iterable[str], sets: AnswerSets) -> dict[str, int | None]:
    """Parse entries LABEL=ANSWER, where ANSWER is one of the answers, its index, or nothing."""
    label_map: dict[str, int | None] = {}
    for entry in entries:
        label, index = _read_entry(entry, sets or (HALVES,))
        if label in label_map and label_map[label] != index:
            raise ProbebookError(f"--label-map gives the label {label!r} two different answers.")
        label_map[label] = index
    if set(label_map.values()) == {None}:
        raise ProbebookError("--label-map picks no answer for any label.")
    return label_map


def _read_entry(entry: str, sets: AnswerSets) -> tuple[str, int | None]:
    """Split one LABEL=ANSWER into the plain label and the answer's index."""
    numbers = {str(k) for k in range(len(sets[0]))}
    if any(_answers_spelled(number, sets) - {int(number)} for number in numbers):
        numbers = set()  # Among the answers 1 and 2, a number is an answer and not an index.
    for sign in re.finditer("=", entry):  # Either side may hold one too, as in <=50K=No.
        label = plain_label(entry[: sign.start()])
        answer = entry[sign.end() :].strip()
        if not answer:
            return label, None
        exact = {k for texts in sets for k, text in enumerate(texts) if text.strip() == answer}
        indices = exact or _answers_spelled(plain_label(answer), sets)
        if len(indices) > 1:
            raise ProbebookError(
                f"--label-map {entry}: {answer!r} stands in different places. Give its index."
            )
        if indices:
            return label, indices.pop()
        if answer in numbers:
            return label, int(answer)
    or_index = ", or its index from 0" if numbers else ""
    raise ProbebookError(
        f"--label-map takes LABEL=ANSWER, not {entry!r}. ANSWER is one of "
        f"{list(sets[0])}{or_index}."
    )
