"""What the user is told: errors that need no traceback, and notes."""

import logging


class ProbebookError(ValueError):
    """Something that the user can mend. The message says what, where, and what to do."""


class EmptyText(ProbebookError):
    """A row has no text to read. `probebook score` gives it null, and goes on."""


class NotApplicable(ProbebookError):
    """A chapter has nothing to say about these inputs. A build leaves it out and says why."""


def first_line(error: BaseException) -> str:
    """Shorten another library's error to its first line, to quote inside one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def notify(note: str) -> None:
    """Log a warning. Unless logging is set up, it goes to standard error."""
    logging.getLogger("probebook").warning(note)
