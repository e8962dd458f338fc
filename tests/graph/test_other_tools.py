"""RDF, networks, nodes beside edges, OpenKE and archives, as their own libraries write them."""

import bz2
import io
import json
import lzma
import shutil
import tarfile
import zipfile

import networkx as nx
import pandas as pd
import pyoxigraph as rdf
import pytest
from graph_files import FACTS, LINKS, attributes, concepts, labelled, text

from kge_keras.errors import UserError
from kge_keras.graph import Graph, load_graph
from kge_keras.io import files
from kge_keras.io.tables import write_table

EX, RDFS = "http://e.org/", "http://www.w3.org/2000/01/rdf-schema#"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
TURTLE = f"""@prefix ex: <{EX}> . @prefix rdfs: <{RDFS}> .
ex:Cat rdfs:subClassOf ex:Pet ; rdfs:label "Katze"@de, "cat"@en ; ex:legs 4 ;
  ex:named "1758-01-01"^^<http://www.w3.org/2001/XMLSchema#date> ; ex:eats ex:Fish .
ex:eats rdfs:label "feeds on" . ex:Dodo ex:legs 2 ."""
CSV = text("head,relation,tail", "{h},{r},{t}")


@pytest.mark.parametrize(
    ("syntax", "ending"),
    [(own, own) for own in ("nt", "nq", "ttl", "trig", "rdf", "jsonld")]
    + [("rdf", "owl"), ("ttl", "owl"), ("rdf", "xml"), ("jsonld", "json"), ("nq", "txt")],
)
def test_every_rdf_syntax_gives_the_same(syntax, ending, write):
    quads = rdf.parse(TURTLE, rdf.RdfFormat.TURTLE)
    graph = load_graph(
        write(rdf.serialize(quads, None, rdf.RdfFormat.from_extension(syntax)), f"g.{ending}")
    )
    cat, label = f"{EX}Cat", f"{RDFS}label"
    assert labelled(graph) == [
        [cat, f"{EX}eats", f"{EX}Fish"],
        [cat, f"{RDFS}subClassOf", f"{EX}Pet"],
    ]
    assert attributes(graph) == {
        (cat, label, "Katze"),
        (cat, label, "cat"),
        (cat, f"{EX}legs", 4),
        (cat, f"{EX}named", 1758),
        (f"{EX}eats", label, "feeds on"),
    }
    assert (graph.entities.names, graph.relations.names) == (
        {cat: "cat"},
        {f"{EX}eats": "feeds on"},
    )
    assert graph.relations.id("rdfs:subClassOf") == graph.relations.id(f"{RDFS}subClassOf")


@pytest.mark.parametrize("ending", ["ttl", "rdf"])
def test_a_files_own_prefixes_find_labels_after_saving(ending, write, tmp_path):
    quads, syntax = rdf.parse(TURTLE, rdf.RdfFormat.TURTLE), rdf.RdfFormat.from_extension(ending)
    load_graph(write(rdf.serialize(quads, None, syntax, prefixes={"ex": EX}), f"g.{ending}")).save(
        tmp_path
    )
    graph = Graph.load(tmp_path)
    assert graph.entities.labels[graph.entities.id("ex:Fish")] == f"{EX}Fish"
    assert len(attributes(graph)) == 5


def test_n_triples_give_back_the_terms_that_came_in(write, tmp_path):
    hexadecimal = "_:" + "c0ffee" * 5
    lines = f"_:b1 <{EX}p> <{EX}é#x> .\n<urn:a:b> <{EX}p> {hexadecimal} .\n"
    lines += f"<{EX}a\\u007Cb> <{EX}p> _:b1 .\n"
    graph = load_graph(write(lines, "g.nt"))
    write_table(graph.labelled(graph.facts), out := tmp_path / "out.nt")
    assert set(lines.splitlines()) == set(out.read_text("utf-8").splitlines()[:-1])
    graph = load_graph(write("<#a> <p> [ <p> <#b> ] .", "g.ttl"))
    write_table(graph.labelled(graph.facts), out := tmp_path / "more.nt")
    first, second = rdf.parse(path=out)
    assert isinstance(first.subject, rdf.BlankNode) and first.subject == second.object
    assert graph.entities.labels[graph.entities.id("#a")] == second.subject.value


def network(kind=nx.MultiDiGraph, **edge):
    graph = kind()
    for head, relation, tail in FACTS:
        graph.add_edge(head, tail, **{name: own or relation for name, own in edge.items()})
    graph.add_node("Velmora", name="Old Velmora", kind="town", wells=3)
    return graph


@pytest.mark.parametrize("form", ["memory", "graphml", "json"])
@pytest.mark.parametrize(
    ("edge", "facts"),
    [({"relation": None, "weight": 0.5}, FACTS), ({"key": None}, FACTS), ({"weight": 0.5}, LINKS)],
)
def test_networks(form, edge, facts, tmp_path):
    source = graph = network(**edge)
    if form == "graphml":
        nx.write_graphml(graph, source := tmp_path / "g.graphml")
    elif form == "json":
        (source := tmp_path / "g.json").write_text(json.dumps(nx.node_link_data(graph)))
    found = load_graph(source)
    assert labelled(found) == facts
    assert found.entities.names == {"Velmora": "Old Velmora"}
    assert (concepts(found), attributes(found)) == (
        {("Velmora", "town")},
        {("Velmora", "wells", 3)},
    )


def test_an_undirected_edge_is_two_facts_in_one_split():
    edges = nx.gnm_random_graph(20, 100, seed=0)
    graph = load_graph(edges)
    assert {(int(h), int(t)) for h, _, t in labelled(graph)} == set(edges.to_directed().edges)
    for split in (graph.train, graph.valid, graph.test):
        assert len(split) and labelled(graph, split) == labelled(graph, split[:, ::-1])


def test_links_by_position_and_fields_one_level_down(write):
    d3 = {
        "nodes": [{"name": "A"}, {"name": "B"}],
        "links": [{"source": 1, "target": 0, "value": 3}],
    }
    graph = load_graph(write(json.dumps(d3), "g.json"))
    assert graph.entities.display(graph.facts[0, ::2]).tolist() == ["B", "A"]
    cytoscape = json.dumps(nx.cytoscape_data(network(nx.DiGraph, interaction=None)))
    assert labelled(load_graph(write(cytoscape, "g.json"))) == FACTS


@pytest.mark.parametrize(
    "nodes",
    [
        "id,name,kind,wells\nVelmora,Old Velmora,town,3\n",
        "wells:int,:LABEL,townId:ID,name:string\n3,town,Velmora,Old Velmora\n",
        "Id,Label,category,wells\nVelmora,Old Velmora,town,3\nNowhere,Lost,town,n/a\n",
    ],
)
def test_a_nodes_file_beside_the_edges(nodes, write):
    write(nodes, "map/map_nodes.csv")
    edges = write(CSV, "map/map_edges.csv")
    for source in (edges, edges.parent):
        graph = load_graph(source)
        assert labelled(graph) == FACTS and graph.entities.names == {"Velmora": "Old Velmora"}
        assert concepts(graph) == {("Velmora", "town")}
        assert attributes(graph) == {("Velmora", "wells", 3)}


def test_neo4js_files_are_known_by_their_headers_and_keep_their_id_spaces(write):
    write("id:ID(Film),title,:LABEL\n1,Heat,Film\n", "neo/films.csv")
    write("id:ID(Actor),name,:LABEL\n", "neo/actors_header.csv")
    write("1,Al,Actor;Person\n2,Bo,Actor\n", "neo/actors-part1.csv")
    roles = write(":START_ID(Actor),role,:END_ID(Film),:TYPE\n1,Cop,1,IN\n", "neo/roles.csv")
    graph = load_graph(roles.parent)
    assert labelled(graph) == [["Actor:1", "IN", "Film:1"]]
    assert graph.entities.names == {"Actor:1": "Al", "Film:1": "Heat"}
    assert concepts(graph) == {("Actor:1", "Actor"), ("Actor:1", "Person"), ("Film:1", "Film")}


def test_openke_keeps_its_splits_and_checks_its_numbers(write):
    write("2\nNew York\t1\nUSA\t0\n", "ke/entity2id.txt")
    write("1\nin 0\n", "ke/relation2id.txt")
    write("1\n0 0 0\n", "ke/test2id.txt")
    graph = load_graph(folder := write("1\n1 0 0\n", "ke/train2id.txt").parent)
    assert labelled(graph, graph.train) == [["New York", "in", "USA"]] and len(graph.test) == 1
    for content, message in [
        ("1\n0 0 1\n", "line 2: the relation '1'"),
        ("2\n1 0 0\n", "counts 2"),
    ]:
        write(content, "ke/train2id.txt")
        with pytest.raises(UserError, match=message):
            load_graph(folder)


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_a_folder(packing, write, tmp_path, monkeypatch):
    write("About this data", "in/README.txt")
    write("Velmora,Old Velmora", "in/names.csv")
    write(CSV + "\n" * 20_000, "in/facts.csv")
    archive = shutil.make_archive(tmp_path / "map", packing, tmp_path, "in")
    graph = load_graph(archive)
    assert (graph.name, labelled(graph), len(graph.entities.names)) == ("map", FACTS, 1)
    for unit, limit in [("files", 2), ("bytes", 15_000)]:
        monkeypatch.setitem(files.LIMITS, unit, limit)
        with pytest.raises(UserError, match=f"limit of {limit:,} {unit}"):
            load_graph(archive)


@pytest.mark.parametrize("packer", [bz2, lzma])
def test_compressed_files(packer, write, monkeypatch):
    assert labelled(load_graph(write(packer.compress(CSV.encode()), "facts.csv.xz"))) == FACTS
    monkeypatch.setitem(files.LIMITS, "bytes", 1000)
    with pytest.raises(UserError, match="unpacked, holds more than the limit"):
        load_graph(write(packer.compress(CSV.encode() * 100)))


def test_an_archive_writes_nowhere_else_and_is_named_in_errors(tmp_path):
    with tarfile.open(path := tmp_path / "a.tar", "w") as tar:
        member = tarfile.TarInfo(f"{tmp_path}/facts.csv")
        member.size = len(content := b"a,r,b\nc,r\nd,r,e\n")
        tar.addfile(member, io.BytesIO(content))
    with pytest.raises(UserError, match=r"a\.tar.facts\.csv, line 2"):
        load_graph(path)
    assert list(tmp_path.iterdir()) == [path]
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as zipped:
        for folder in "ab":
            zipped.writestr(f"{folder}/train.txt", CSV)
    with pytest.raises(UserError, match=r"more than one train\.txt"):
        load_graph(path)


def test_xml_entities_abbreviate_but_cannot_swell_past_all_limits(write, monkeypatch):
    monkeypatch.setitem(files.LIMITS, "bytes", 100_000)
    nested = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(2))
    start = f'<!DOCTYPE r [<!ENTITY a0 "{EX}">{nested}]><r:RDF xmlns:r="{RDF}" xmlns:e="{EX}">'
    body = '<r:Description r:about="&a0;a"><e:p r:resource="&a{};b"/></r:Description></r:RDF>'
    graph = load_graph(write(start + body.format(0), "a.owl"))
    assert labelled(graph) == [[f"{EX}a", f"{EX}p", f"{EX}b"]]
    with pytest.raises(UserError, match="unpacked, holds more than the limit"):
        load_graph(write(start + body.replace("&a{};", "&a2;" * 100), "a.owl"))


def test_sheets_of_nodes_and_edges(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame(FACTS, columns=["From", "Type", "To"]).to_excel(book, sheet_name="Edges")
        nodes = pd.DataFrame({"id": ["Velmora", *range(40)], "kind": "town"})
        nodes.to_excel(book, sheet_name="Nodes", index=False)
    graph = load_graph(path)
    assert (labelled(graph), concepts(graph)) == (FACTS, {("Velmora", "town")})


def test_a_hidden_sheet_never_beats_a_visible_one(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx", engine="openpyxl") as book:
        pd.DataFrame(FACTS).to_excel(book, sheet_name="facts", index=False, header=False)
        pd.DataFrame([["x", "y", "z"]] * 50).to_excel(book, sheet_name="lookup")
        book.sheets["lookup"].sheet_state = "hidden"
    assert labelled(load_graph(path)) == FACTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.owl", '<?xml version="1.0"?>\n<!-- x -->\n<Ontology xmlns="x">', "is OWL/XML"),
        ("a.owl", "Prefix(:=<http://e.org/>)\nOntology(", "functional or Manchester"),
        ("a.gexf", '<?xml version="1.0"?><gexf>', "is GEXF"),
        ("a.gml", "graph [\n]", "is GML, a format that is not supported"),
        ("a.csv", "<!DOCTYPE html><html>a,b,c", "is HTML"),
        ("a.graphml", "<graphml", "not readable GraphML"),
        ("a.zip", "PK and so on", "not a readable archive"),
        ("a.json", '{"nodes": [], "graphs": 1}', "list of nodes and one of edges"),
        ("a.jsonld", '{"@context": "https://e.invalid/", "@id": "a"}', "nothing is fetched"),
    ],
)
def test_what_cannot_be_read_is_named(name, content, message, write):
    with pytest.raises(UserError, match=message):
        load_graph(write(content, name))
