"""OpenKE's folders: numbered labels, and facts as the numbers of head, tail and relation."""

from pathlib import Path

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.io.cells import Cells, grid
from kge_keras.io.columns import header
from kge_keras.io.files import read_utf8
from kge_keras.io.folders import data_files
from kge_keras.io.statements import Statements
from kge_keras.io.values import among

ORDER = {"head": 0, "relation": 2, "tail": 1}


def read_openke(folder: Path, notes: list[str]) -> dict[str, Statements]:
    """Each split that the folder has. Nothing, if it is not OpenKE's."""
    files = {
        stem.removesuffix("2id"): path
        for path, stem in data_files(folder).items()
        if stem.endswith("2id")
    }
    if "train" not in files:
        return {}
    labels, splits = dict[str, pd.Series](), dict[str, Statements]()
    for kind in ("entity", "relation"):
        if kind not in files:
            raise UserError(f"{folder} has {files['train'].name}, but no {kind}2id.txt.")
        cells = _counted(files[kind], 2, notes)
        table = header.filled_columns(cells, {"label": 0, "id": 1}, "", None)
        if not table["id"].str.isdecimal().all():
            raise cells.error(
                table.index[~table["id"].str.isdecimal()][0], "expected a label, then its number."
            )
        if len(twice := table.index[table["id"].duplicated()]):
            raise cells.error(twice[0], "this number has a label already.")
        labels[kind] = pd.Series(table["label"].array, table["id"].array)
    for split in (own for own in ("train", "valid", "test") if own in files):
        cells = _counted(files[split], 3, notes)
        facts = header.filled_columns(cells, ORDER, "", None)
        for role in ORDER:
            kind = "relation" if role == "relation" else "entity"
            if (is_unknown := ~among(facts[role], labels[kind].index)).any():
                problem = (
                    f"the {role} {facts[role][is_unknown].iloc[0]!r} is not in {files[kind].name}. "
                    "OpenKE's order is head, tail, relation."
                )
                raise cells.error(facts.index[is_unknown][0], problem)
            facts[role] = facts[role].map(labels[kind])
        splits[split] = Statements(facts)
    notes.append("The folder was read as OpenKE's: head, tail and relation, by their numbers.")
    return splits


def _counted(path: Path, width: int, notes: list[str]) -> Cells:
    """The rows below the first line, which counts them."""
    lines = enumerate(read_utf8(path, notes).splitlines(), 1)
    cells = grid(str(path), ((n, line.decode().rsplit(None, width - 1)) for n, line in lines))
    rows = cells.rows
    if len(rows) and rows.iloc[0, 0].isdecimal() and not any(rows.iloc[0, 1:]):
        if int(rows.iloc[0, 0]) != len(rows) - 1:
            raise cells.error(
                rows.index[0], f"this counts {rows.iloc[0, 0]} rows, but {len(rows) - 1:,} follow."
            )
        rows = rows[1:]
    return Cells(cells.source, rows)
