"""What a column of text holds: numbers, dates, marks of truth, or signs for nothing."""

import warnings
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

MOST = 0.9  # of a column's values, which decide its type
# Spreadsheet errors, and what databases, programs and people write for a gap.
NOTHING = r"#N/A|#[A-Z/0]+[!?]|NULL|null|Null|\\N|[nN]/[aA]|n\.a\.|NaN|nan|NaT|<NA>|None|[-–—?]+"
TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "positive", "pos", "correct", "valid"], True),
    **dict.fromkeys(
        ["false", "f", "no", "n", "negative", "neg", "incorrect", "invalid", "wrong"], False
    ),
    **{"accept": True, "accepted": True, "reject": False, "rejected": False, "not": False},
}
UNITS = "[$€£¥₹%'’ ]|^(USD|EUR|GBP|CHF)|(USD|EUR|GBP|CHF)$"
NUMBER = r"[-+]?((0|[1-9]\d*|[1-9]\d?\d?({0}\d\d\d)+)({1}\d*)?|{1}\d+)([eE][-+]?\d+)?"
ISO_DATE = r"-?\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?(Z|[-+]\d\d:\d\d)?"


class Typed(NamedTuple):
    """A column's type, and the `format` that reads it: a decimal mark, or a date's pattern."""

    kind: str  # "number", "date" or "text"
    format: str = ""
    doubt: str = ""  # a value that can be read in two ways


def share(flags: pd.Series) -> float:
    return float(flags.mean()) if len(flags) else 0.0


def among(values: pd.Series, others: Collection[str]) -> pd.Series:
    """As `isin`, which takes each of the others through Python."""
    own, known = (pa.array(part, pa.large_string()) for part in (values, others))
    return pd.Series(np.asarray(pc.is_in(own, known)), values.index, bool)


def is_whole(values: pd.Series) -> bool:
    return share(values.str.fullmatch(r"\d+")) >= MOST


def without_point(values: pd.Series) -> pd.Series:
    """Ids again, where pandas wrote them as 7.0 for having gaps among them."""
    is_floats = values.head(1).str.endswith(".0").all() and values.str.fullmatch(r"\d+\.0").all()
    return values.str.removesuffix(".0") if is_floats else values


def truths(values: pd.Series) -> pd.Series:
    """True for 1 or the like of yes, False for 0, −1 or the like of no, and otherwise NaN."""
    words = values.str.normalize("NFKC").str.lower().str.rstrip(".").map(TRUTH).astype(object)
    numbers = as_numbers(values, "number").map({1: True, 0: False, -1: False})
    return words.where(words.notna(), numbers)


def is_truth(values: pd.Series) -> bool:
    labels = values.drop_duplicates()
    return 0 < len(labels) < 20 and truths(labels).notna().all()


def is_measure(values: pd.Series) -> bool:
    """Whether they are numbers or dates."""
    return type_of(values) != Typed("text")


def states_nothing(values: pd.Series) -> pd.Series:
    """`NA` is R's gap, but among other codes of two letters it is Namibia."""
    is_nothing, is_na = values.str.fullmatch(NOTHING), values == "NA"
    others = values[~is_nothing & ~is_na & (values != "")] if is_na.any() else None
    is_gap = others is not None and share(others.str.fullmatch("[A-Z]{2}")) < 0.5
    return is_nothing | is_na if is_gap else is_nothing


def type_of(values: pd.Series, decimal: str = ".") -> Typed:
    """The type of some filled cells. `decimal` is the mark to assume where either would do."""
    values = values.iloc[:: len(values) // 2000 + 1]
    # Leading zeros make a code.
    needed = max(len(values) // 2 + 1, min(MOST * len(values), len(values) - 1))
    if values.str.contains("[0-9０-９]").sum() < needed or values.str.fullmatch(r"0\d+").any():
        return Typed("text")
    for kind, formats in (("number", [decimal, ",."[decimal == ","]]), ("date", None)):
        readings = {own: as_numbers(values, kind, own) for own in formats or _date_formats(values)}
        counts = {own: numbers.count() for own, numbers in readings.items()}
        fitting = [own for own in counts if counts[own] == max(counts.values())]
        if fitting and counts[fitting[0]] >= needed:
            first, last = readings[fitting[0]], readings[fitting[-1]]
            doubt = next(iter(values[(first != last) & first.notna()]), "")
            if doubt and kind == "date":
                return Typed("text", doubt=doubt)
            is_plain = kind == "number" and decimal == "." and "," not in doubt
            return Typed(
                kind, fitting[0].removeprefix(".").replace("ISO", ""), doubt * (not is_plain)
            )
    return Typed("text")


def as_numbers(values: pd.Series, kind: str, format: str = "") -> pd.Series:
    """Floats, and NaN for what cannot be read. A date is a year with a fraction."""
    if kind == "text":
        return pd.Series(np.nan, values.index)
    if not values.str.isascii().all():
        values = values.str.normalize("NFKC")
    if kind == "date":
        if is_iso := format in ("", "ISO"):
            values = values.where(values.str.fullmatch(ISO_DATE))
        times = pd.to_datetime(
            values, format="ISO8601" if is_iso else format, errors="coerce", utc=True
        ).dt
        days = times.day_of_year - 1 + (times.hour + times.minute / 60) / 24
        return (times.year + days / (365 + times.is_leap_year)).astype(float)
    mark, other = (",", ".") if format == "," else (".", ",")
    bare = values.str.replace(UNITS, "", regex=True).str.replace("−", "-")
    bare = bare.str.replace(
        r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2", regex=True
    )  # as accountants write a loss
    bare = bare.where(bare.str.fullmatch(NUMBER.format(f"[{other}]", f"[{mark}]")))
    numbers = bare.str.replace(other, "").str.replace(mark, ".").astype(float)
    return numbers.where(np.isfinite(numbers)) / np.where(values.str.endswith("%"), 100, 1)


def _date_formats(values: pd.Series) -> list[str]:
    samples = values[values.str.contains(r"\d") & (values.str.len() < 40)].head(5)
    with warnings.catch_warnings(action="ignore"):  # that a guess goes against `dayfirst`
        guesses = [guess_datetime_format(v, first) for v in samples for first in (False, True)]
    guesses += [f"{order}%y" for order in ("%m/%d/", "%d/%m/", "%d.%m.", "%d-%b-")]
    wanted = (own for own in guesses if own and "%y" in own.lower() and len(own) > len("%Y"))
    is_usual = (own for own in wanted if not own.startswith(("%Y-", "%Y/%d", "%Y.%d", "%m.")))
    return ["ISO", *dict.fromkeys(is_usual)] if len(samples) else []
