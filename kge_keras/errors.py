"""The errors that are reported to the user as one message, without a traceback."""

from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the user's data, settings or question. The message names the cause."""


class Diverged(UserError):
    """The training loss stopped being a finite number."""


class TooLarge(UserError):
    """A training would not fit in memory."""


def require_count(k: int, most: float = float("inf")) -> None:
    if k < 1:
        raise UserError(f"k must be at least 1, not {k}.")
    if k > most:
        raise UserError(f"k must be at most {most:,}, not {k:,}.")


def near_matches(text: str, known: Iterable[str], limit: int) -> list[str]:
    """What a mistyped name may have meant, likeliest first."""
    from rapidfuzz import fuzz, process

    options: dict = {"scorer": fuzz.ratio, "processor": str.lower, "score_cutoff": 60}
    return [match[0] for match in process.extract(text, list(known), limit=limit, **options)]
