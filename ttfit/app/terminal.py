"""Text for the terminal."""

import sys


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a user's file cannot steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
