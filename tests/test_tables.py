import json
import re
import zipfile

import openpyxl
import pandas as pd
import pyoxigraph
import pytest

from kge_keras.errors import UserError
from kge_keras.io.sources import read_triples
from kge_keras.io.tables import write_table

LABELS = ["=1+1", "{=A1}", "007", "NA", '"Heroes"', "a\tb", "http://example.org/é", "two\nlines"]
TABLE = pd.DataFrame({"head": LABELS, "relation": "@r", "tail": LABELS[::-1], "probability": 0.25})


@pytest.mark.parametrize("ending", ["tsv", "jsonl", "xlsx"])
def test_labels_come_back_as_they_went_in(tmp_path, ending):
    write_table(TABLE, tmp_path / f"out.{ending}")
    assert read_triples(tmp_path / f"out.{ending}").values.tolist() == TABLE.values[:, :3].tolist()


def test_a_spreadsheet_holds_labels_as_text_and_probabilities_as_numbers(tmp_path):
    write_table(TABLE, tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows(min_row=2))
    assert [row[0].value for row in rows] == LABELS
    assert {tuple(cell.data_type for cell in row) for row in rows} == {("s", "s", "s", "n")}
    assert not any(cell.hyperlink for row in rows for cell in row)


def test_json_lines_and_n_triples_parse(tmp_path):
    write_table(TABLE, tmp_path / "out.jsonl")
    first = (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines()[0]
    assert json.loads(first) == TABLE.iloc[0].to_dict()
    write_table(TABLE, tmp_path / "out.nt")
    heads = [quad.subject.value for quad in pyoxigraph.parse(path=tmp_path / "out.nt")]
    assert (heads[0], heads[6], len(heads)) == ("urn:kge:%3D1%2B1", LABELS[6], len(LABELS))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.xlsx"
    write_table(TABLE, path)
    before = path.read_bytes()
    with pytest.raises(UserError, match="too large for Excel"):
        write_table(TABLE.assign(head="x" * 40_000), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
    with pytest.raises(UserError, match=r"\.tsv"):
        write_table(TABLE, tmp_path / "out.doc")


def another_sheet(path):
    book = openpyxl.load_workbook(path)
    book.create_sheet("notes")
    book.save(path)


def saved_later(path):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    about = re.sub(rb"(<dcterms:modified[^>]*>)\d+", rb"\g<1>2999", parts["docProps/core.xml"])
    with zipfile.ZipFile(path, "w") as book:
        for name, content in (parts | {"docProps/core.xml": about}).items():
            book.writestr(name, content)


@pytest.mark.parametrize(
    ("ending", "edit"),
    [
        ("xlsx", another_sheet),
        ("xlsx", saved_later),
        ("xlsx", lambda path: path.write_text("precious")),
        ("tsv", lambda path: TABLE.assign(decision="yes").to_csv(path, sep="\t", index=False)),
        ("tsv", lambda path: TABLE.iloc[:, :3].to_csv(path, sep="\t", index=False)),
        ("tsv", lambda path: path.write_text("a\tb\tc", encoding="utf-16")),
        ("jsonl", lambda path: path.write_text('["a", 2, null]')),
        ("nt", lambda path: path.write_bytes(b"<a:a> <a:b> <a:c> .\n" + path.read_bytes())),
    ],
)
def test_a_result_is_replaced_until_it_holds_someones_work(tmp_path, ending, edit):
    path = tmp_path / f"out.{ending}"
    write_table(TABLE[:1], path)
    write_table(TABLE, path)
    edit(path)
    before = path.read_bytes()
    with pytest.raises(UserError, match="is not a result of kge_keras"):
        write_table(TABLE, path)
    assert path.read_bytes() == before
