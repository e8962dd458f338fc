"""RDF in any syntax to statements, and facts back to N-Triples. Nothing is fetched."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyoxigraph as rdf

from kge_keras.errors import UserError
from kge_keras.io.cells import TRIPLE, grid
from kge_keras.io.files import check_limits, read_utf8, stem_and_format
from kge_keras.io.sniffing import HEAD_BYTES
from kge_keras.io.statements import Statements, with_types

BASE = "kge:/"  # of relative IRIs. The file's own address would change labels when it moved.
PREFIXES = [
    ("rdf", "http://www.w3.org/1999/02/22-rdf-syntax-ns#"),
    ("rdfs", "http://www.w3.org/2000/01/rdf-schema#"),
    ("owl", "http://www.w3.org/2002/07/owl#"),
    ("xsd", "http://www.w3.org/2001/XMLSchema#"),
    ("skos", "http://www.w3.org/2004/02/skos/core#"),
    ("foaf", "http://xmlns.com/foaf/0.1/"),
    ("dc", "http://purl.org/dc/elements/1.1/"),
    ("dcterms", "http://purl.org/dc/terms/"),
    ("schema", "http://schema.org/"),
    ("schema", "https://schema.org/"),
    ("wd", "http://www.wikidata.org/entity/"),
    ("wdt", "http://www.wikidata.org/prop/direct/"),
    ("dbo", "http://dbpedia.org/ontology/"),
    ("dbr", "http://dbpedia.org/resource/"),
]


def read_rdf(path: Path, ending: str, notes: list[str]) -> Statements:
    """Literals become attributes. The graph that a quad belongs to plays no part."""
    syntax, stem = rdf.RdfFormat.from_extension(ending), stem_and_format(path)[0]
    # The text is UTF-8 by now, whatever it declares.
    text = re.sub(rb"\A\s*<\?xml[^>]*>", b"", read_utf8(path, notes))
    if ending == "rdf" and b"<!ENTITY" in text:
        check_limits(f"{path}, unpacked,", bytes=_expanded_size(text))
    quads = rdf.parse(text, syntax, base_iri=BASE, lenient=True)
    anonymous: dict[str, str] = {}

    def label(term: Any) -> str:
        if isinstance(term, rdf.NamedNode):
            return term.value
        # The parser gives each [] a random id, which would change the split on every reading.
        is_blank = isinstance(term, rdf.BlankNode)
        if is_blank and re.fullmatch("[0-9a-f]{24,32}", term.value) and term.value not in written:
            return anonymous.setdefault(term.value, f"_:{stem}#{len(anonymous) + 1}")
        return str(term)

    def rows() -> Iterator[tuple[int, list[str]]]:
        """A literal's row has a fourth cell, which sorts English or no language first."""
        for number, quad in enumerate(quads, 1):
            start, end = [label(quad.subject), quad.predicate.value], quad.object
            if isinstance(end, rdf.Literal):
                is_foreign = not (end.language or "en").startswith("en")
                yield number, [*start, end.value, "2" if is_foreign else "1"]
            else:
                yield number, [*start, label(end)]

    written = {own.decode() for own in re.findall(rb"_:([0-9a-f]{24,32})\b", text)}
    try:
        table = grid(str(path), rows()).rows.reindex(columns=range(4), fill_value="").astype(str)
    except SyntaxError as error:
        place = f"{path}, line {error.lineno}" if error.lineno else str(path)
        if "remote context" in error.msg.lower() or "LoadDocument" in error.msg:
            raise UserError(
                f"{place}: the @context is an address, and nothing is fetched from the network. "
                "Put the context itself in its place."
            ) from error
        raise UserError(f"{place}: invalid {syntax}. {error.msg}") from error
    literals = table[table[3] != ""].sort_values([3, 2])[[0, 1, 2]]
    found = with_types(literals.set_axis(["entity", "attribute", "value"], axis=1), notes)
    found.facts = table.loc[table[3] == "", [0, 1, 2]].set_axis(TRIPLE, axis=1)
    spaces = re.findall(
        r"""xmlns:([\w.-]+)=["']([^"']+)""", text[:HEAD_BYTES].decode(errors="ignore")
    )
    found.relation_names, found.prefixes = found.names, dict(spaces) | quads.prefixes
    if len(literals):
        notes.append(f"Statements in {path.name} that have a literal: {len(literals):,}.")
    return found


def _expanded_size(text: bytes) -> int:
    """Of XML, once the parser has written out each entity that it declares or uses."""
    sizes: dict[bytes, int] = {}

    def size(part: bytes) -> int:
        return len(part) + sum(sizes.get(name, 0) for name in re.findall(rb"&([^&;]+);", part))

    for name, _, value in re.findall(rb"""(?s)<!ENTITY[\s%]*(\S+)\s*(["'])(.*?)\2""", text):
        sizes[name] = size(value)
    return size(text)


def n_triples(facts: Iterable[Iterable[str]]) -> bytes:
    """IRIs and blank nodes as they came in. Any other label becomes an IRI under urn:kge:."""
    return "".join(
        f"{_term(head)} {_iri(relation)} {_term(tail)} .\n" for head, relation, tail in facts
    ).encode()


def _term(label: str) -> str:
    if not label.startswith("_:"):
        return _iri(label)
    try:
        return str(rdf.BlankNode(label[2:]))
    except ValueError:  # it had no name in the file
        return "_:" + re.sub("[^A-Za-z0-9]", lambda found: f"_{ord(found[0]):x}_", label[2:] + "#")


def _iri(label: str) -> str:
    try:
        return str(rdf.NamedNode(label))
    except ValueError:
        if re.match(r"[a-z]+://", label):  # one that only a lenient parser takes
            return "<" + re.sub(r'[\0- <>"{}|^`\\]', lambda c: f"\\u{ord(c[0]):04X}", label) + ">"
        return f"<urn:kge:{quote(label, safe='')}>"
