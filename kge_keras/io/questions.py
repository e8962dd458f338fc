"""Reads a table of questions."""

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
