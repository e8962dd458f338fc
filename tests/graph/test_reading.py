"""Files as people and programs write them give the facts that went in, or a clear error."""

import csv
import datetime
import gzip
import json
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from graph_files import labelled
from hypothesis import given, settings
from hypothesis import strategies as st

from kge_keras.errors import UserError
from kge_keras.graph import load_graph
from kge_keras.io import files
from kge_keras.io.sources import read_triples

INPUTS = Path(__file__).with_name("inputs")
EXPECTED = json.loads((INPUTS / "expected.json").read_text("utf-8"))
COLUMNS = ["head", "relation", "tail"]
FACTS = [["São Paulo", "is_in", "Brasil"], ["Kraków", "is_in", "Polska"], ["NA", "code", "007"]]
TSV = "".join("\t".join(fact) + "\n" for fact in FACTS)
CSV = TSV.replace("\t", ",")


def rows(source):
    return read_triples(source).to_numpy().tolist()


@pytest.mark.parametrize("name", [name for name in EXPECTED if "facts" in EXPECTED[name]])
def test_saved_files(name):
    graph = load_graph(INPUTS / name, table="options" in EXPECTED[name])
    assert labelled(graph) == sorted(EXPECTED[name]["facts"])


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("padded_and_repeated.tsv", "Duplicate facts dropped: 1."),
        ("dots_in_iris.nt", "that have a literal: 1."),
        ("title_above_header.csv", "skipped as a title: 1."),
        ("columns_reordered.csv", "not used: 'note'."),
        ("quotes_in_labels.tsv", "kept as part of the labels"),
        ("wide_table.csv", "add --table"),
    ],
)
def test_what_is_skipped_or_assumed_is_said(name, note, write):
    content = (INPUTS / name).read_bytes().replace(b"Malaysia,", b"Indonesia,UTP")
    assert note in " ".join(load_graph(write(content, name)).notes)


@pytest.mark.parametrize(
    "content",
    [
        *(TSV.replace("\t", separator) for separator in [",", ";", "|", ", ", " \t "]),
        *(TSV.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "utf-32", "cp1252"]),
        TSV.replace("\n", "\r"),
        TSV.replace("\n", "\t\t\r\n\r\n"),
        TSV.replace("ã", "a\u0303"),
        gzip.compress(TSV.encode(), mtime=0),
        "sep=;\n" + TSV.replace("\t", ";"),
        "# from, the atlas\n" + TSV,
        "Head Entity, RELATION_TYPE ,tail_id\n" + CSV,
        "My places\n\ncity,relation,place\n" + CSV,
        "head,link,tail\n" + CSV,
        "s,p,o\n" + CSV + "s,p,o\n",
        "".join(f",{line}\n" for line in CSV.splitlines()),
        pd.DataFrame(FACTS).to_csv(),
        pd.DataFrame(FACTS, columns=COLUMNS)[COLUMNS[::-1]].to_csv(),
    ],
    ids=lambda content: ascii(content[:24]),
)
def test_other_spellings_of_one_file(content, write):
    assert rows(write(content)) == FACTS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a  r b\nb r   c \n", [["a", "r", "b"], ["b", "r", "c"]]),
        ("h\tr\tt\nt\tr\tu\n", [["h", "r", "t"], ["t", "r", "u"]]),
        ("0,1,2\n2,0,1\n", [["0", "1", "2"], ["2", "0", "1"]]),
        ("a, b\tis\tc, d\n", [["a, b", "is", "c, d"]]),
        ('"a, b"\tis\tc\r\n', [["a, b", "is", "c"]]),
        ('a\tis\t"b\nc"\n', [["a", "is", "b\nc"]]),
        ('a\tis\t"b\nc\tis\t12"\n', [["a", "is", '"b'], ["c", "is", '12"']]),
        ("a,is,b\na,is,b\n", [["a", "is", "b"]] * 2),
        ("head,relation,tail\n", []),
    ],
)
def test_close_calls(content, expected, write):
    assert rows(write(content)) == expected


WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path),
    "b.csv.gz": lambda frame, path: frame.to_csv(path, sep=";", index=False),
    "c.tsv": lambda frame, path: frame.to_csv(path, sep="\t", quoting=csv.QUOTE_ALL),
    "d.parquet": lambda frame, path: frame.set_index("head").to_parquet(path),
    "e.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "f.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "g.XLSX": lambda frame, path: frame.to_excel(path, engine="openpyxl", startrow=2, startcol=1),
}
labels = st.text("ab0 ,;|\"'#\\\n\té郡🙂", min_size=1, max_size=6).map(
    lambda text: f"{text}.".strip()
)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(facts=st.lists(st.lists(labels, min_size=3, max_size=3), min_size=1, max_size=5))
def test_what_pandas_writes_comes_back(name, facts, tmp_path_factory):
    path = tmp_path_factory.mktemp("written") / name
    WRITERS[name](pd.DataFrame(facts, columns=COLUMNS), path)
    assert rows(path) == facts


def test_rows_keep_their_order_and_lines_across_blocks(write, monkeypatch):
    monkeypatch.setattr("kge_keras.io.cells.CELLS_PER_BLOCK", 7)
    facts = [[f"e{n}", "next", f"e{n + 1}"] for n in range(20)]
    text = "\n".join(map(",".join, facts))
    assert rows(write(text + ",,")) == facts
    with pytest.raises(UserError, match="line 21: the tail"):
        rows(write(text + "\nx,y"))


def test_workbook_values_read_as_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Facts")
    for row in [[7, "on", datetime.date(2024, 2, 1)], ["007", "is", True], [1.5, "is", "x"]]:
        sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    triples = read_triples(tmp_path / "book.xlsx")
    expected = [["7", "on", "2024-02-01"], ["007", "is", "TRUE"], ["1.5", "is", "x"]]
    assert triples.to_numpy().tolist() == expected
    assert "'Facts', was read; not 'Sheet'" in triples.attrs["notes"][0]


def test_json_numbers_keep_their_spelling(write):
    text = '{"o": 1.50, "s": 1e3, "p": "is", "meta": [1]}\n\n{"s": true, "p": "is", "o": "x"}\n'
    assert rows(write(text, "a.jsonl")) == [["1e3", "is", "1.50"], ["true", "is", "x"]]
    assert rows(write('["a", "is", "b"]\n["b", "is", 2]', "a.jsonl"))[1] == ["b", "is", "2"]


def test_turtle_reads_the_same_every_time(write):
    path = write("@prefix : <http://e.org/> .\n:a :p [ :q :b ; :name 'x' ], _:n .", "g.ttl")
    assert sorted(rows(path)) == [
        ["_:g#1", "http://e.org/q", "http://e.org/b"],
        ["http://e.org/a", "http://e.org/p", "_:g#1"],
        ["http://e.org/a", "http://e.org/p", "_:n"],
    ]


def test_dataframes():
    frame = pd.DataFrame({"a": [1, 2], "b": pd.Categorical(["is", "is"]), "c": [3.0, 4.5]})
    assert rows(frame) == [["1", "is", "3"], ["2", "is", "4.5"]]
    wide = pd.DataFrame({"born": [1990, None, None], "in": ["Oslo", "Ipoh", None]})
    graph = load_graph(wide.set_index(pd.Index(["Ann", "Bo", "Cy"])), table=True)
    assert labelled(graph) == [["Ann", "in", "Oslo"], ["Bo", "in", "Ipoh"]]
    assert graph.attributes.to_numpy().tolist() == [["Ann", "born", "1990", "number", 1990]]
    assert "a head and nothing else: 1." in graph.notes[0]
    with pytest.raises(UserError, match="DataFrame, row 2: the head is missing"):
        load_graph(frame.assign(a=["x", None]))


def test_wide_table_with_a_title_and_an_index(write):
    path = write("Towns\n,town,in,in\n0,Basel,CH,\n1,Baarle,NL,BE\n")
    expected = [["Baarle", "in", "BE"], ["Baarle", "in", "NL"], ["Basel", "in", "CH"]]
    assert labelled(load_graph(path, table=True)) == expected
    with pytest.raises(UserError, match="line 2: unexpected 'BE' in column 3"):
        load_graph(write("town,in\nBaarle,NL,BE\n"), table=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", (INPUTS / "short_row.tsv").read_bytes(), "a.tsv, line 3: the tail is missing"),
        ("a.tsv", (INPUTS / "empty.tsv").read_bytes(), "a.tsv holds no facts"),
        ("a.csv", 'a,r,"b\nc"\n\n,r,d\n', "line 4: the head is missing"),
        ("a.csv", "a,r,b\nWashington, D.C.,in,US\n", "line 2: unexpected 'US' in column 4"),
        ("a.csv", "s,p,o\nWashington, D.C.,in,US\n", "line 2: unexpected 'US'.*unquoted"),
        ("a.csv", 'a,r,b\nc,r,"d\ne,r,f\n', "line 2: a quotation mark is unclosed"),
        ("a.csv", "a,is,b\nhead,relation,tail\n", "line 2: this looks like a header"),
        ("a.csv", "a,b;c,d;e\n", "separated by ',' or by ';'"),
        (
            "a.csv",
            "head,relation,tail,tail\na,r,b,c\n",
            "may be the head or the tail.*tail=3, or.*tail=4",
        ),
        ("a.csv", b"PK\x03\x04\0\0", "not text"),
        ("a.csv.gz", gzip.compress(TSV.encode(), mtime=0)[:-9], "Cannot read .*ended before"),
        ("a.xlsx", TSV, "not a readable workbook"),
        ("a.parquet", TSV, "not a readable Parquet file"),
        ("a.jsonl", '["a", "r", "b"]\n{"head": \n', "line 2: invalid JSON"),
        ("a.jsonl", '{"h": "a", "r": "r", "t": ["b"]}', "line 1: the tail is a list"),
        ("a.jsonl", '["a", "r", "\\ud800"]', "not valid Unicode"),
        ("a.jsonl", "3", "line 1: expected an object"),
        ("a.nt", "<a:a> <a:r> <a:b> .\n<a:a> <a:r> .\n", "a.nt, line 2: invalid N-Triples"),
        ("a.nt", '<a:a> <a:r> "b" .\n', "holds no facts.*literal: 1"),
    ],
)
def test_bad_input_names_its_cause(name, content, message, write):
    with pytest.raises(UserError, match=message):
        load_graph(write(content, name))


@pytest.mark.parametrize("unit", ["bytes", "rows", "columns", "cells"])
@pytest.mark.parametrize("name", WRITERS)
def test_limits(unit, name, tmp_path, monkeypatch):
    WRITERS[name](pd.DataFrame(FACTS, columns=COLUMNS), tmp_path / name)
    monkeypatch.setitem(files.LIMITS, unit, 2)
    with pytest.raises(UserError, match=f"more than the limit of 2 {unit}"):
        load_graph(tmp_path / name)


def test_the_limit_applies_to_unpacked_size(write, tmp_path, monkeypatch):
    monkeypatch.setitem(files.LIMITS, "bytes", 100_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(200_000))
    for path in [tmp_path / "a.xlsx", write(gzip.compress(b"a,r,b\n" * 100_000))]:
        with pytest.raises(UserError, match="unpacked, holds more than the limit"):
            load_graph(path)


def test_a_column_may_hold_no_ascii_label_at_all(tmp_path):
    (path := tmp_path / "miasta.csv").write_text("Łódź,leży,Śląsk\nZ\u0307ory,leży,Śląsk", "utf-8")
    assert read_triples(path)["head"].tolist() == ["Łódź", "Żory"]
