"""Which answer a label picks. Where that is not evident, the user must say."""

import functools
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

from probebook.errors import ProbebookError

# The answers of each template. A label picks the same place in all of them.
AnswerSets = tuple[tuple[str, ...], ...]
# What --label-map calls the halves of a ready pair.
HALVES = ("negative", "positive")
# And what it calls a statement's truth.
TRUTHS = ("false", "true")

_MISSING = ("", "-1", "na", "n/a", "nan", "null", "none")
_BOOLEANS = dict.fromkeys(("false", "no", "f", "n"), False) | dict.fromkeys(
    ("true", "yes", "t", "y"), True
)
_MEANINGS = (
    _BOOLEANS
    | dict.fromkeys(("correct", "right", "agree", "positive", "entailment", "valid"), True)
    | dict.fromkeys(("incorrect", "wrong", "disagree", "negative", "untrue", "invalid"), False)
)
_FILLERS = {"i", "it", "that", "this", "the", "is", "s", "do", "statement", "claim", "answer"}
# "No, it is not" and "No it isn't" mean no. "No doubt" does not.
_OPENING = re.compile(r"(yes|no)(\s*[,.;:!–—]|\s+(-|(i|it|he|she|we|you|they|that|this|there)\b))")


def plain_label(text: str) -> str:
    """In lower case, with 1.0 and 1,00 as 1."""
    plain = unicodedata.normalize("NFKC", text).strip().casefold().replace("−", "-")
    if re.fullmatch(r"[+-]?\d{1,9}(\.\d*|,00?)?(e[+-]?\d{1,2})?", plain):
        number = float(plain.replace(",", "."))
        return str(int(number)) if number.is_integer() else plain
    return plain


@functools.lru_cache(1024)
def picked(label: str, sets: AnswerSets, names: tuple[str, ...]) -> int | None:
    """The place of the answer that a plain label picks; None for a missing label.

    A ready pair has no `sets`. `names` are the data set's own words for the labels 0, 1, …
    """
    count = len(sets[0]) if sets else 2
    places = _spelling(label, sets) if label else set()
    if label in map(str, range(count)):
        if places - {int(label)}:
            raise _unclear(label, "which could be an answer's text or its index", sets)
        return int(label)
    if not places and label in _MISSING:
        return None
    if label in _BOOLEANS:
        places |= {k for one in sets or [HALVES] if (k := meant(label, one)) is not None}
    if not places and label in (known := [plain_label(name) for name in names[:count]]):
        places = {known.index(label)}
    if len(places) > 1:
        raise _unclear(label, "which fits answers in different places", sets)
    if not places:
        what = "answer" if sets else "half"
        raise _unclear(label, f"which is not 0 to {count - 1} and names no {what} clearly", sets)
    return places.pop()


def mapped(label: str, table: dict[str, int | None], names: tuple[str, ...]) -> int | None:
    """As `picked`, by the user's table alone: a mixture of the two could invert a label."""
    plain = [plain_label(name) for name in names]
    aliases = {name: str(k) for k, name in enumerate(plain)}
    aliases |= {str(k): name for k, name in enumerate(plain)}
    by_name = table.keys() <= set(plain)  # Names may be numbers too, counted from 1.
    for key in (aliases.get(label), label) if by_name else (label, aliases.get(label)):
        if key in table:
            return table[key]
    if label in _MISSING:
        return None
    raise ProbebookError(
        f"holds {label[:60]!r}, which --label-map leaves out. Add it, or write "
        f"{shlex.quote(label[:60] + '=')} to leave its rows unlabelled."
    )


def read_label_map(entries: Iterable[str], sets: AnswerSets) -> dict[str, int | None]:
    """From LABEL=ANSWER, where ANSWER is one of the answers, its index, or nothing."""
    table: dict[str, int | None] = {}
    for entry in entries:
        label, place = _entry(entry, sets or (HALVES,))
        if table.setdefault(label, place) != place:
            raise ProbebookError(f"--label-map gives the label {label!r} two different answers.")
    if table and set(table.values()) == {None}:
        raise ProbebookError("--label-map picks no answer for any label.")
    return table


def meant(word: str, answers: Sequence[str]) -> int | None:
    """The place of the answer that is `word`, or that means yes or no as it does."""
    if len(same := _spelling(plain_label(word), [answers])) == 1:
        return same.pop()
    meanings, wanted = list(map(_meaning, answers)), _meaning(word)
    clear = wanted is not None and meanings.count(True) == meanings.count(False) == 1
    return meanings.index(wanted) if clear else None


def _entry(entry: str, sets: AnswerSets) -> tuple[str, int | None]:
    indices = {str(k) for k in range(len(sets[0]))}
    if any(_spelling(index, sets) - {int(index)} for index in indices):
        indices = set()  # Among the answers 1 and 2, a number is an answer.
    for sign in re.finditer("=", entry):  # Either side may hold one too, as in <=50K=No.
        label, answer = plain_label(entry[: sign.start()]), entry[sign.end() :].strip()
        if not answer:
            return label, None
        exact = {k for one in sets for k, text in enumerate(one) if text.strip() == answer}
        places = exact or _spelling(plain_label(answer), sets)
        if len(places) > 1:
            raise ProbebookError(
                f"--label-map {entry}: {answer!r} stands in different places. Give its index."
            )
        if places or answer in indices:
            return label, places.pop() if places else int(answer)
    raise ProbebookError(
        f"--label-map takes LABEL=ANSWER, not {entry!r}. ANSWER is one of {list(sets[0])}"
        f"{', or its index from 0' * bool(indices)}."
    )


def _spelling(label: str, sets: Iterable[Sequence[str]]) -> set[int]:
    """The places of the answers that are this text. Failing that, A is also (A), and a is {a}."""
    answers = [(k, plain_label(text)) for one in sets for k, text in enumerate(one)]
    if (exact := {k for k, text in answers if text == label}) or not re.search(r"[^\W\d]", label):
        return exact
    return {k for k, text in answers if text.strip("()[]{}.:!") == label.strip("()[].:!")}


def _meaning(text: str) -> bool | None:
    """Whether a text says yes or no, if it says nothing else."""
    plain = plain_label(text)
    if opening := _OPENING.match(plain):
        return opening[1] == "yes"
    words = re.findall(r"[^\W_]+", re.sub(r"n['’]t\b", " not", plain))
    rest = [word for word in words if word not in _FILLERS and word != "not"]
    if len(rest) != 1 or rest[0] not in _MEANINGS:
        return None
    return _MEANINGS[rest[0]] != bool(words.count("not") % 2)


def _unclear(label: str, why: str, sets: AnswerSets) -> ProbebookError:
    choices = [answer[:40] for answer in (sets[0] if sets else HALVES)[:12]]
    return ProbebookError(
        f"holds {label[:60]!r}, {why}. Say what each label picks with --label-map LABEL=ANSWER …, "
        f"where ANSWER is one of {choices} or its index from 0."
    )
