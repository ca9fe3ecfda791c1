"""The one exception that the command line reports without a traceback."""


class ProbebookError(ValueError):
    """Something that the user can mend. The message says what, where, and what to do."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
