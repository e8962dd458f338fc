"""Tables: what each column is, how they are joined, and the mapping."""

import json
import random

import pandas as pd
import pytest
from graph_files import attributes, concepts, labelled

from kge_keras.cli import main
from kge_keras.errors import UserError
from kge_keras.graph import load_graph

# Every key counts from 1, and so do the quantities.
SHOP = {
    "suppliers": "supplierID,companyName,country\n1,Acme,Peru\n2,Bolt, Inc.,NULL\n",
    "products": "productID,productName,supplierID,inStock,price\n1,Tea,2,1,1.50\n2,Jam,1,2,3\n"
    "3,Oil,1,1,n/a\n",
    "customers": "customerID,companyName,country,phone\nAB,Abel,Peru,555-123-4567\nCD,Cade,Chad,\n",
    "employees": "id,lastName,firstName,reportsTo,hired\n1,Ito,Aya,,2020-01-01\n"
    "2,Roy,Bo,1.0,2021-07-02 12:00:00\n",
    "shippers": "shipperID,companyName\n1,Swift\n2,Slow\n",
    "orders": "orderID,customerID,employeeID,shipVia\n1,AB,2,1\n2,AB,1,2\n3,CD,2,2\n",
    "order_lines": "orderID,productID,quantity\n1,1,2\n1,3,1\n2,1,1\n3,2,3\n",
}
SHOP_FACTS = """supplier:1 country Peru; AB country Peru; CD country Chad;
product:1 supplierID supplier:2; product:2 supplierID supplier:1; product:3 supplierID supplier:1;
employee:2 reportsTo employee:1;
order:1 customerID AB; order:2 customerID AB; order:3 customerID CD;
order:1 employeeID employee:2; order:2 employeeID employee:1; order:3 employeeID employee:2;
order:1 shipVia shipper:1; order:2 shipVia shipper:2; order:3 shipVia shipper:2;
order:1 order_lines product:1; order:1 order_lines product:3; order:2 order_lines product:1;
order:3 order_lines product:2"""


def facts_of(text):
    return sorted(fact.split() for fact in text.split(";"))


@pytest.fixture
def folder(write):
    return lambda **tables: [write(own, f"db/{name}.csv") for name, own in tables.items()][0].parent  # noqa: RUF015


def test_an_export_is_linked_as_its_keys_say(folder):
    graph = load_graph(folder(**SHOP), table=True)
    assert labelled(graph) == facts_of(SHOP_FACTS)
    names = graph.entities.names
    assert (names["supplier:2"], names["employee:1"], names["AB"]) == (
        "Bolt, Inc.",
        "Aya Ito",
        "Abel",
    )
    assert {("product:1", "product"), ("AB", "customer")} < concepts(graph)
    assert attributes(graph) == {
        *((f"product:{n}", "inStock", count) for n, count in [(1, 1), (2, 2), (3, 1)]),
        ("product:1", "price", 1.5),
        ("product:2", "price", 3),
        ("AB", "phone", "555-123-4567"),
        ("employee:1", "hired", 2020),
        ("employee:2", "hired", 2021.5),
    }


def test_the_sheets_of_a_workbook_are_joined_too(folder, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "shop.xlsx") as book:
        for name, content in SHOP.items():
            rows = [line.replace(", ", " ").split(",") for line in content.splitlines()]
            pd.DataFrame(rows).to_excel(book, sheet_name=name, index=False, header=False)
        pd.DataFrame({"topic": ["Made by"], "answer": ["Sales"]}).to_excel(book, sheet_name="About")
    assert labelled(load_graph(path, table=True)) == facts_of(SHOP_FACTS)


@pytest.mark.parametrize(
    ("tables", "facts"),
    [
        (  # Alone, a table's ids stay apart, and its counts are no entities.
            {"products": "productID,supplierID,categoryID,stock\n1,1,1,1\n2,1,2,0\n"},
            "product:1 supplierID supplier:1; product:1 categoryID category:1;"
            "product:2 supplierID supplier:1; product:2 categoryID category:2",
        ),
        (  # A link table with an id of its own.
            {
                "posts": "id,title,author_id\n1,Hi,2\n",
                "users": "id,name,posts\n1,Al,1\n2,Bo,1\n",
                "tags": "id,name\n1,news\n",
                "post_tags": "id,post_id,tag_id\n1,1,1\n",
            },
            "post:1 author_id user:2; post:1 post_tags tag:1",
        ),
        (  # A link within one table, and a column that names its relation.
            {"people": "id,name\n1,Al\n2,Bo\n", "ties": "from_id,to_id,type\n1,2,likes\n1,1,is\n"},
            "person:1 likes person:2; person:1 is person:1",
        ),
        (  # Codes that two tables share by chance.
            {"rooms": "code,wing\nA1,east\nB1,west\n", "seats": "code,room_code\nA1,B1\nA2,B1\n"},
            "room:A1 wing east; room:B1 wing west; seat:A1 room_code room:B1;"
            "seat:A2 room_code room:B1",
        ),
        (  # A reference by name, and a list of references.
            {
                "teams": "id,name\n1,Red\n2,Blue\n",
                "games": 'id,winner,team_ids\n1,Blue,"1,2"\n2,Red,1\n',
            },
            "game:1 winner team:2; game:2 winner team:1; game:1 team_ids team:1;"
            "game:1 team_ids team:2; game:2 team_ids team:1",
        ),
        (  # A second table about the same things.
            {"items": "item_id,name\n1,Cup\n", "finishes": "item_id,colour\n1,red\n"},
            "item:1 colour red",
        ),
        (  # Flags of different columns are different things; NA is Namibia among its like.
            {"t": "who,paid,vip,land,town\nAl,yes,yes,NA,NA\nBo,no,,ZA,Oslo\n"},
            "Al paid paid:yes; Al vip vip:yes; Bo paid paid:no; Al land NA; Bo land ZA;"
            "Bo town Oslo",
        ),
        (  # The key need not come first.
            {"t": "wells,province,town\n3,North,Aby\n4,North,Ely\n2,South,Rye\n"},
            "Aby province North; Ely province North; Rye province South",
        ),
        (  # Two roles of one kind of thing, with no table of their own.
            {"follows": "follower_id,followee_id\n1,2\n1,1\n"},
            "follows:1 followee_id follows:2; follows:1 followee_id follows:1",
        ),
        (  # A link table whose first column is neither end.
            {
                "students": "id,name\n1,Al\n2,Bo\n",
                "courses": "id,name\n1,Art\n2,Law\n",
                "takes": "term,student_id,course_id\nFall,1,1\nFall,2,1\nSpring,1,2\n",
            },
            "student:1 takes course:1; student:2 takes course:1; student:1 takes course:2",
        ),
        ({"emp": "EMPNO,ENAME,MGR\n7839,KING,\n7566,JONES,7839\n"}, "emp:7566 MGR emp:7839"),
        (  # Totals go, a firm of that name stays, and a first column may repeat.
            {"t": "firm,land,n\nTotal,France,1\nTotal,Chad,2\nFrance Total,,3\nSum:,,6\n,,6\n"},
            "Total land France; Total land Chad",
        ),
    ],
)
def test_keys_and_references(tables, facts, folder):
    assert labelled(load_graph(folder(**tables), table=True)) == facts_of(facts)


def catalogue(size=60):
    rng, actors = random.Random(0), [f"Actor {name}" for name in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    return pd.DataFrame(
        {
            "show_id": f"s{n}",
            "type": rng.choice(["Movie", "TV Show"]),
            "title": f"The {n} Steps",
            "cast": ", ".join(rng.sample(actors, rng.randint(1, 5))),
            "filmed_in": rng.choice(["Paris, France", "Lyon, France", "Paris, Texas"]),
            "genres": str(rng.sample(["Drama", "Kids, Teens", "Crime"], 2)),
            "date_added": f"September {n % 28 + 1}, 2021",
            "budget": f"${n + 1},500.25",
            "tagline": f"Number {n} is back",
            "synopsis": f"A stranger, lost and alone, comes to town {n % 40} and finds it empty.",
        }
        for n in range(size)
    )


def test_a_catalogue():
    graph = load_graph(table := catalogue(), table=True)
    kinds = [
        own if isinstance(own, str) else own["kind"] for own in graph.mapping["table"].values()
    ]
    assert kinds == "key category name list category list date number text text".split()  # noqa: SIM905
    cast = {(row.show_id, name) for row in table.itertuples() for name in row.cast.split(", ")}
    assert {(h, t) for h, r, t in labelled(graph) if r == "cast"} == cast
    assert {t for _, r, t in labelled(graph) if r == "genres"} == {"Drama", "Kids, Teens", "Crime"}
    assert {("s0", "date_added", 2021.666), ("s0", "budget", 1500.25)} < attributes(graph)
    native = load_graph(table.assign(cast=table["cast"].str.split(", ")), table=True)
    assert labelled(native) == labelled(graph)


def test_the_mapping_is_written_edited_and_read(folder, tmp_path, capsys):
    data, path = str(folder(**SHOP)), tmp_path / "shop.toml"
    assert main(["inspect", data, "--table", "--json", "--write-mapping", str(path)]) == 0
    about = json.loads(capsys.readouterr().out)
    assert about["attributes"] == 8 and about["mapping"]["products"]["price"] == "number"
    assert labelled(load_graph(data, mapping=path)) == facts_of(SHOP_FACTS)
    edited = path.read_text().replace('country = "category"', 'country = "text"')
    path.write_text(edited := edited.replace('relation = "order_lines"', 'relation = "has"'))
    expected = [
        own for own in facts_of(SHOP_FACTS.replace("order_lines", "has")) if own[1] != "country"
    ]
    assert labelled(load_graph(data, mapping=path)) == expected
    assert main(["inspect", data, "--table", "--write-mapping", str(path)]) == 2
    assert path.read_text() == edited


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ('[order]\norderID = "key"', "'order', which is no table. Is it 'orders'"),
        ('[orders]\nshipvai = "text"', "no column of orders. Is it 'shipVia'"),
        ('[orders]\nshipVia = "words"', r"orders\.shipVia.*The kinds are key, "),
        ('[orders]\nshipVia = { kind = "text", too = "x" }', "unknown field `too`"),
        ('[orders]\nshipVia = "list"', "needs its separator"),
        ('[orders]\nshipVia = { kind = "reference", to = "order_lines" }', "has no key"),
        ('[orders]\nshipVia = "key"\norderID = "key"', "several keys"),
        ('[employees]\nhired = { kind = "date", format = "%Q" }', "format for employees.hired"),
        ('orderID = "key"', "under its table's name"),
        ("[orders", "Cannot read"),
    ],
)
def test_a_wrong_mapping_is_named(mapping, message, folder, write):
    with pytest.raises(UserError, match=message):
        load_graph(folder(**SHOP), mapping=write(mapping, "m.toml"))


def test_an_update_reads_its_tables_as_before(write):
    rows = [f"{n},town {n}\n" for n in range(1, 40)]
    earlier = load_graph(write("id,seat\n" + "".join(rows[:10]), "mayors.csv"), table=True)
    grown = write("id,seat\n" + "".join(rows), "export (2).csv")
    with pytest.raises(UserError, match="holds no facts"):  # now its seats look like free text
        load_graph(grown, table=True)
    assert {*map(tuple, labelled(earlier))} < {
        *map(tuple, labelled(load_graph(grown, table=True, earlier=earlier)))
    }
