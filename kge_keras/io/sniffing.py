"""Which format a file is in: by its ending, or where that says little, by how it starts."""

import re
from pathlib import Path

from kge_keras.errors import UserError
from kge_keras.io.archives import ARCHIVES
from kge_keras.io.files import read_bytes, stem_and_format

RDF = ("nt", "nq", "ttl", "trig", "n3", "rdf", "jsonld")
NETWORKS = ("graphml", "node-link")
BY_ENDING = {
    **dict.fromkeys(["xlsx", "xlsm", "xls", "ods"], "workbook"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["jsonl", "ndjson"], "json"),
    **dict.fromkeys(ARCHIVES, "archive"),
    **{ending: ending for ending in (*RDF, "graphml") if ending != "rdf"},
}
# The files of a folder that may hold data.
ENDINGS = {"", "txt", "tsv", "csv", "tab", "sif", "json", "rdf", "owl", "xml", *BY_ENDING}
UNSUPPORTED_ENDINGS = {
    **dict.fromkeys(["sqlite", "sqlite3", "db"], "a database"),
    **dict.fromkeys(["pkl", "pickle", "pt", "gpickle"], "a Python pickle"),
    **dict.fromkeys(["npy", "npz"], "a saved NumPy array"),
    **dict.fromkeys(["dot", "gv"], "Graphviz"),
    **dict.fromkeys(["yaml", "yml"], "YAML"),
    **{own: own.upper() for own in ("gml", "obo", "hdt", "sql", "pdf", "docx", "rar", "zst")},
    **{own: own.capitalize() for own in ("cypher", "feather", "arrow", "7z")},
    "net": "Pajek",
    "mtx": "Matrix Market",
}
# Each is matched at the start of the file, past any comments. The first match counts.
XML = r"(?:<\?.*?\?>\s*|<!--.*?-->\s*|<!DOCTYPE[^>\[]*(?:\[.*?\])?\s*>\s*)*+<"
STARTS = {
    "nq": r"(<[^>\s]*>|_:\S+)\s+<[^>\s]*>\s[^\r\n]*\.[ \t]*([\r\n]|\Z)",
    "trig": r"@prefix\s|@base\s|(?i:prefix\s+\S*:|base)\s*<",
    "rdf": XML + r"(\w+:)?RDF\s",
    "graphml": XML + r"graphml[\s>]",
    "OWL/XML": XML + r"(\w+:)?Ontology\s",
    "GEXF": XML + r"gexf[\s>]",
    "HTML": r"(?i:<!doctype html|<html[\s>])",
    "XML of an unknown kind": r"<\?xml",
    "OWL's functional or Manchester syntax": r"(Prefix|Ontology)(\(|:\s[^\n]*<)",
}
JSON_STARTS = {
    "json": r"\{[^\n]*\}\s*\n\s*\{",  # one record on each line
    "jsonld": r'.*"@(context|graph|id)"\s*:',
    "node-link": r'\{.*"(nodes|edges|links|elements)"\s*:\s*[\[{]',
}
HEAD_BYTES = 1 << 16


def format_of(path: Path) -> str:
    """One of `RDF`, `NETWORKS` or the values of `BY_ENDING`, or else "text"."""
    if (ending := stem_and_format(path)[1]) in BY_ENDING:
        return BY_ENDING[ending]
    if path.exists() and not path.is_file():  # a pipe can be read only once
        return "json" if ending == "json" else "text"
    start = read_bytes(path, HEAD_BYTES).decode("ascii", "ignore").replace("\0", "")
    start = re.sub(r"\A(\s*#[^\r\n]*)*+\s*", "", start)
    signs = JSON_STARTS if ending == "json" else STARTS
    fallback = {"json": "json", "rdf": "rdf", "owl": "ttl", "xml": "XML of an unknown kind"}
    found = next((name for name, sign in signs.items() if re.match(sign, start, re.S)), None)
    found = found or UNSUPPORTED_ENDINGS.get(ending) or fallback.get(ending, "text")
    if found not in (*RDF, *NETWORKS, "json", "text"):
        raise UserError(
            f"{path} is {found}, a format that is not supported. Save it as CSV, Excel, Parquet, "
            "JSON, GraphML, or RDF such as Turtle or RDF/XML."
        )
    return found
