"""Faults that the user can mend, which are shown without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """The message names the file, the record and the remedy."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    choices = list(choices)
    if near := get_close_matches(word, choices, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {abridged(choices, 24)}."


def abridged(items: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
