"""Reads a table of questions or a list of labels, and lays out the answers."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from kge_keras.errors import UserError
from kge_keras.io.cells import TRIPLE
from kge_keras.io.formats import Source, read_cells


def read_questions(source: Source) -> pd.DataFrame:
    """Text columns head, relation and tail, with "" for what is asked.

    A header names two or three of the parts. Three columns in that order need none.
    """
    notes: list[str] = []
    cells = read_cells(source, 2, notes)
    rows = cells.rows
    if rows.empty and not cells.header:
        raise UserError(f"{cells.source} holds no questions.")
    names = [name.casefold() for name in cells.header or rows.iloc[0]]
    named = {part: names.index(part) for part in TRIPLE if names.count(part) == 1}
    if len(named) >= 2:
        rows = rows if cells.header else rows.iloc[1:]
    elif cells.header is None and len(names) == len(TRIPLE):
        named = {part: at for at, part in enumerate(TRIPLE)}
    else:
        raise UserError(f"{cells.source} needs a header that names two of {', '.join(TRIPLE)}.")
    columns = [named.get(part, -1) for part in TRIPLE]
    table = rows.reindex(columns=columns, fill_value="").set_axis(TRIPLE, axis=1)
    table.attrs["notes"] = tuple(notes)
    return table.reset_index(drop=True)


def answered(questions: pd.DataFrame, answer: Callable) -> pd.DataFrame:
    """All answers, under the number of their `question`, and with any `error`.

    `answer` takes the rows that ask for one part, and that part. It gives a table indexed by the
    rows' positions, and each row's error.
    """
    is_asked, notes = questions == "", questions.attrs["notes"]
    errors = pd.Series("give exactly two parts", questions.index, dtype=str)
    tables = []
    for part in TRIPLE:
        rows = questions[is_asked[part] & (is_asked.sum(axis=1) == 1)]
        if len(rows):
            table, errors[rows.index] = answer(rows, part)
            tables.append(table.set_axis(rows.index[table.index]))
            notes += table.attrs["notes"]
    failed = questions[errors != ""].assign(probability=np.nan)
    table = pd.concat([*tables, failed]).sort_index(kind="stable")
    table.insert(0, "question", table.index + 1)
    table = table.assign(error=errors[table.index].to_numpy()).reset_index(drop=True)
    table.attrs["notes"] = tuple(dict.fromkeys(notes))
    return table


def refusal(error: str, question: Mapping[str, str]) -> UserError:
    """For a served model's `error`, with the label of the part that it ends in, if any."""
    part = error.split()[-1]
    culprit = f" {question[part]!r}" if part in question else ""
    return UserError(f"{error.capitalize()}{culprit}.")


def read_labels(source: Source | Iterable[str], is_known: Callable[[str], bool]) -> list[str]:
    """Labels as they are given, or the column of a file or DataFrame that has most known ones."""
    if not isinstance(source, str | Path | pd.DataFrame):
        return [*map(str, source)]
    rows = read_cells(source, 1, []).rows
    columns = [[own for own in rows[at] if own] for at in rows]
    labels = max(columns, key=lambda own: sum(map(is_known, own)), default=[])
    return labels[len(labels) > 1 and not is_known(labels[0]) :]  # past a header
