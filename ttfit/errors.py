"""The errors and warnings that ttfit raises on purpose."""

import difflib
from collections.abc import Iterable


class TTFitError(Exception):
    """The base class of ttfit's errors. Raised as itself, it means that a run failed.

    The command line prints the message and exits with status 1.
    """


class InputError(TTFitError, ValueError):
    """An argument, config or file cannot be used. It is also a `ValueError`.

    The command line prints the message and exits with status 2.

    Parameters
    ----------
    message : str
        What is wrong, and how to correct it.
    key : str, optional
        The name of the setting at fault, by which the command line finds its line in a config.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class PoorFitWarning(UserWarning):
    """A model was returned, but its error is large beside the variation of the function."""


class EvaluationWarning(UserWarning):
    """The run continues, but not as expected: stored values are ignored, say, or calls run serially."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest known one, or else the choices."""
    names = list(known)
    close = difflib.get_close_matches(word.lower(), names, n=1)
    if close:
        return f"did you mean {close[0]!r}?"
    return "choose from " + ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
