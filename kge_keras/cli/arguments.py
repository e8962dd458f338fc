"""The commands and their options."""

import argparse
import re
import tomllib
from pathlib import Path
from typing import Any

DATA = "a file, a folder or an archive of facts or tables, or a benchmark's name"
COLUMNS = "a header's name, or a number from 1, for any of head, relation, tail, weight and truth"
OUT = "write to a .tsv, .jsonl or .xlsx file"


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="kge-keras", description="Find the facts missing from a knowledge graph."
    )
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, module: str = "commands", run: bool = False) -> Any:
        own = commands.add_parser(name, help=summary, description=summary)
        own.set_defaults(module=module)
        if run:
            own.add_argument("run", metavar="RUN", type=_existing, help="a run folder")
        return own.add_argument

    add = command("inspect", "Show what was understood of some data, without training.")
    add("data", metavar="DATA", help=DATA)
    _reading(add)
    add("--write-mapping", metavar="FILE", type=_path, help="write what the tables' columns are")
    _json(add)

    add = command("train", "Train, measure and export a committee, and list the missing facts.")
    add("--data", help=f"{DATA} (default: a sample of countries and cities)")
    _reading(add)
    _recipe(add)
    add("--encoder", metavar="NAME_OR_FOLDER", help="a pretrained sentence encoder for the text")
    add("--minutes", type=float, metavar="M", help="about the most for the embeddings (default: 4)")
    add("--out", metavar="RUN", help="the run folder (default: runs/NAME-N)")
    add("--export-dir", metavar="DIR", help="gets the SavedModel (default: saved_models/NAME)")
    add("--resume", action="store_true", help="continue an unfinished run")
    add("--from", dest="start_from", metavar="RUN", type=_existing, help="update a finished run")
    add("--add", metavar="FILE", type=_existing, help="facts to add to that run's")
    add("--decisions", metavar="FILE", type=_existing, help="its rows, accepted or rejected")

    add = command("tune", "Search for a better recipe, and write it as DIR/best.toml.")
    add("--data", help=f"{DATA} (default: a sample of countries and cities)")
    _reading(add)
    _recipe(add)
    add("--out", metavar="DIR", required=True, help="the search's folder; an old search goes on")
    add("--trials", type=_count, metavar="N", help="stop after so many (default: 20)")
    add("--minutes", type=float, metavar="M", help="start no trial after so long")
    add("--method", choices=("hyperband", "bayesian", "random"), default="bayesian")
    add("--space", metavar="FILE", type=_existing, help="a search space of your own")
    add("--workers", type=_count, default=1, metavar="N", help="trials run at once (default: 1)")

    add = command("evaluate", "Measure a run on its test facts.", run=True)
    add("--ranks", dest="out", metavar="FILE", type=_path, help="write each test fact's ranks")
    _json(add)

    add = command("predict", "Rank the fillers of a missing head, relation or tail.", run=True)
    _question(add)
    add("--candidates", metavar="FILE", type=_existing, help="only the entities that it lists")
    add("--concept", help="only entities of this concept")
    add("--attributes", metavar="FILE", type=_existing, help="the text and numbers of new entities")
    add("--out", metavar="FILE", type=_path, help=OUT)
    add("--include-known", action="store_true", help="rank known facts too")
    add("--members", action="store_true", help="add each member's own list to the JSON")
    _exact(add)

    add = command("score", "Give a probability and a verdict for each triple in a file.", run=True)
    add("file", metavar="FILE", type=_existing)
    _exact(add)
    add("--out", metavar="FILE", type=_path, help=OUT)
    _json(add)

    add = command("complete", "List the most probable missing facts of the graph.", run=True)
    add("-k", type=_count, help="how many (default: 1000)")
    add("--relation", dest="relations", action="append", help="only this relation; may be repeated")
    add("--entity", dest="entities", action="append", help="only facts about it; may be repeated")
    add(
        "--skip-relation",
        dest="skip_relations",
        action="append",
        metavar="RELATION",
        help="not this one; may be repeated",
    )
    add("--skip-entailed", action="store_true", help="nothing that follows by logic from the facts")
    add("--max-repeats", type=_count, metavar="N", help="rows that share a relation and one end")
    add("--min-probability", type=float, metavar="P", help="only facts this probable")
    add("--rejected", metavar="FILE", type=_existing, help="triples never to suggest")
    add("--all-pairs", action="store_true", help="try every pair of entities, of any concept")
    add("--max-scores", type=float, metavar="N", help="search about N triples")
    _exact(add)
    add("--out", metavar="FILE", type=_path, help=f"{OUT}, or to .nt")
    _json(add)

    for name, summary, k in (
        ("audit", "List the known facts that are likeliest to be wrong.", 1000),
        ("duplicates", "List the pairs of entities that are likeliest to be one thing.", 100),
    ):
        add = command(name, summary, run=True)
        add("-k", type=_count, default=k, help="how many (default: %(default)s)")
        add("--out", metavar="FILE", type=_path, help=OUT)
        _json(add)

    add = command("explain", "Show what speaks for and against a triple.", run=True)
    for part in ("head", "relation", "tail"):
        add(f"--{part}", required=True)
    _json(add)

    add = command("rules", "List the rules that were mined, in words.", run=True)
    add("--relation", help="only those that give this relation")
    add("--out", metavar="FILE", type=_path, help=OUT)
    _json(add)

    add = command("similar", "List the entities most like one.", run=True)
    add("entity", metavar="ENTITY")
    add("-k", type=_count, default=10, help="how many (default: 10)")
    _json(add)

    add = command("embeddings", "Write every entity's vector beside its label.", run=True)
    add("--member", help="this member's vectors (default: all members' side by side)")
    add("--relations", action="store_true", help="the relations' vectors instead")
    add("--out", metavar="FILE", type=_path, help=OUT)

    add = command("export", "Write a SavedModel as the next version in a folder.", run=True)
    add("--to", metavar="DIR", required=True)
    add("-k", type=_count, default=10, help="answers to each question (default: 10)")
    _exact(add)

    add = command("serve", "Serve the newest export in a folder over gRPC.", module="serving")
    add("folder", metavar="DIR", type=_existing, help="holds numbered versions")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=8500, metavar="N", help="0 picks a free one (default: 8500)")
    add("--model", metavar="NAME", help="the name to serve it under (default: the folder's)")

    add = command("query", "Ask a served model over gRPC.", module="serving")
    add("--server", metavar="HOST:PORT", default="127.0.0.1:8500", help="default: %(default)s")
    add("--model", metavar="NAME", required=True)
    _question(add)
    add("--support", action="store_true", help="for whole triples, the facts that speak for them")
    add("--embed", metavar="ENTITY", action="append", help="show its vector; may be repeated")
    add("--status", action="store_true", help="show the state of each version")
    add("--metadata", action="store_true", help="show the signatures")
    add("--version", type=int, metavar="N", help="of the model (default: the newest)")
    add("--deadline", type=float, default=30.0, metavar="SECONDS", help="per call (default: 30)")
    add("--tls", action="store_true", help="encrypt, and check the server's certificate")
    add("--ca", metavar="FILE", type=_existing, help="trust these certificates; implies --tls")
    add("--certificate", metavar="FILE", type=_existing, help="the client's key and certificate")
    return root


def _reading(add: Any) -> None:
    add("--columns", metavar="ROLE=COLUMN,...", help=COLUMNS)
    add("--table", action="store_true", help="the data is tables, with a row for each thing")
    add("--mapping", metavar="FILE", type=_existing, help="what their columns are; implies --table")
    add("--attributes", metavar="FILE", type=_existing, help="rows of entity, attribute and value")
    add("--concepts", metavar="FILE", type=_existing, help="rows of entity and concept")
    add("--names", metavar="FILE", type=_existing, help="rows of label and display name")
    add("--seed", type=int, metavar="N", help="fixes the split and the training (default: 0)")
    add("--split", type=_shares, metavar="80,10,10", help="the shares of train, valid and test")


def _recipe(add: Any) -> None:
    add("--recipe", help="default, paper or a TOML file")
    add(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting of the recipe, such as members.complex.dim=64; may be repeated",
    )


def _question(add: Any) -> None:
    for part in ("head", "relation", "tail"):
        add(f"--{part}", help="give two of the three")
    add("--file", type=_existing, help="many questions, under a header that names their parts")
    add("--context", metavar="FILE", type=_existing, help="facts about entities that are new")
    add("-k", type=_count, default=10, help="how many answers (default: 10)")
    _json(add)


def _exact(add: Any) -> None:
    add("--exact", action="store_true", help="score every entity, however large the graph")


def _json(add: Any) -> None:
    add("--json", action="store_true", help="print JSON")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _existing(text: str) -> Path:
    if not (path := _path(text)).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return path


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(text)


def _shares(text: str) -> list[float]:
    try:
        return [float(share) for share in re.split(r"[,/:;\s]+", text.replace("%", "").strip())]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not of the form 80,10,10") from None


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise argparse.ArgumentTypeError(f"{text} is not of the form KEY=VALUE")
    for spelling in (value, value.lower(), f"0{value}"):  # True and .5 are not TOML
        try:
            return key, tomllib.loads(f"value = {spelling}")["value"] if value else value
        except tomllib.TOMLDecodeError:
            continue
    return key, value
