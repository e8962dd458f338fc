"""The commands on data and run folders. Each checks what it can before TensorFlow loads."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

import kge_keras
from kge_keras.cli import printing
from kge_keras.errors import UserError, require_count
from kge_keras.graph import Graph, describe, load_graph
from kge_keras.io.cells import TRIPLE
from kge_keras.io.outputs import require_replaceable
from kge_keras.io.relational.mapping import write_mapping
from kge_keras.io.tables import require_format
from kge_keras.io.versions import MAX_K
from kge_keras.recipes import load_recipe
from kge_keras.run.folder import RunFolder

if TYPE_CHECKING:
    from kge_keras.run.run import Run

READING = ("columns", "table", "mapping", "concepts", "names", "attributes")
INPUTS = ("file", "rejected", "candidates", "context", "attributes")


def inspect(args: Namespace) -> None:
    args.table = args.table or bool(args.write_mapping)
    description = describe(graph := _graph(args, args.seed or 0, args.split or ()))
    if args.write_mapping:
        write_mapping(graph.mapping, args.write_mapping)
        printing.tell(f"Wrote {args.write_mapping}. Edit it, and give it as --mapping.")
    print(json.dumps(description, indent=1) if args.json else printing.description(description))


def train(args: Namespace) -> None:
    if args.start_from:
        RunFolder(args.start_from).require_finished()
        args.recipe = args.recipe or load_recipe(RunFolder(args.start_from).config, args.set)
    data, keys = args.data, ["out", "export_dir", "resume", "start_from"]
    if args.start_from:
        keys += ["add", "decisions", *READING]
    else:  # first, so that a bad file does not wait for TensorFlow
        data = _graph(args, args.recipe.seed, args.recipe.split)
    options = {key: getattr(args, key) for key in keys}
    run = kge_keras.train(data, args.recipe, **options)
    if run is None:  # only the chief reports
        return
    print(f"\n{printing.metrics(run.metrics)}\n\n{printing.completions(run.completions)}\n")
    printing.tell(*run.completions.attrs["notes"])
    print(f"Run:         {run.path}")
    print(f"Report:      {run.folder.report}  (review what is missing, wrong or doubled)")
    print(f"Full list:   {run.folder.completions}")
    print(f"SavedModel:  {run.exported}")
    print(f"TensorBoard: tensorboard --logdir {run.folder.logs}")


def tune(args: Namespace) -> None:
    graph, recipe = _graph(args, args.recipe.seed, args.recipe.split), args.recipe
    options = ("trials", "minutes", "method", "space", "workers")
    try:
        result = kge_keras.tune(graph, args.out, recipe, **{k: getattr(args, k) for k in options})
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Stopped. Repeat the command to go on.") from None
    print(printing.search(result))


def evaluate(args: Namespace) -> None:
    run = _load(args)
    if args.out:
        printing.emit(run.ranks(), args.out)
    metrics = run.evaluate()
    print(json.dumps(metrics) if args.json else printing.metrics(metrics))


def predict(args: Namespace) -> None:
    asked = args.head, args.relation, args.tail
    keys = "k", "include_known", "candidates", "concept", "context", "attributes", "exact"
    options = {key: getattr(args, key) for key in keys}
    if args.file and any(part is not None for part in asked):
        raise UserError("Give either --file, or two of --head, --relation and --tail.")
    if args.file:
        table = _load(args).predict_many(args.file, by_member=args.members, **options)
        printing.unanswered(table)
        return printing.emit(table, args.out, args.json)
    is_read = not (args.json or args.out)
    by_member = args.members or (is_read and args.relation is not None)
    table = _load(args).predict(*asked, by_member=by_member, **options)
    if args.out:
        return printing.emit(table, args.out, args.json)
    if not args.json:  # the question would only repeat down the page
        given = [part for part in TRIPLE if getattr(args, part) is not None]
        table = table.drop(columns=given + [f"{part}_name" for part in given], errors="ignore")
    printing.answers(table, args.json)


def score(args: Namespace) -> None:
    table = _load(args).score(args.file, args.exact)
    if unknown := (table["error"] != "").sum():
        printing.tell(f"{unknown:,} of the rows have an unknown label; see the error column.")
    printing.emit(table, args.out, args.json)


def complete(args: Namespace) -> None:
    run = _load(args)
    from kge_keras.tasks.complete import Options  # not above, since it imports TensorFlow

    given = {own.name: getattr(args, own.name) for own in fields(Options)}
    table = run.complete(**{name: value for name, value in given.items() if value is not None})
    printing.emit(table, args.out, args.json)


def audit(args: Namespace) -> None:
    printing.emit(_load(args).audit(args.k), args.out, args.json)


def duplicates(args: Namespace) -> None:
    printing.emit(_load(args).duplicates(args.k), args.out, args.json)


def explain(args: Namespace) -> None:
    run = _load(args)
    table = run.explain(args.head, args.relation, args.tail)
    if args.json:
        print(
            json.dumps(
                table.attrs | {"reasons": json.loads(table.to_json(orient="records"))}, indent=1
            )
        )
    else:
        print(printing.explanation(table, run.graph))


def rules(args: Namespace) -> None:
    table = _load(args).rules(args.relation)
    if args.out or args.json:
        return printing.emit(table, args.out, args.json)
    printing.show(table[["confidence", "count", "cases", "rule"]], as_json=False)


def similar(args: Namespace) -> None:
    printing.show(_load(args).similar(args.entity, args.k), args.json)


def embeddings(args: Namespace) -> None:
    printing.emit(_load(args).embeddings(args.member, args.relations).reset_index(), args.out)


def export(args: Namespace) -> None:
    require_count(args.k, MAX_K)
    print(_load(args).export(args.to, args.k, args.exact))


def _graph(args: Namespace, seed: int, split: Sequence) -> Graph:
    options = {key: getattr(args, key) for key in READING}
    return load_graph(args.data, seed=seed, split=split, **options)


def _load(args: Namespace) -> "Run":
    RunFolder(args.run).require_finished()
    if getattr(args, "out", None):
        require_format(args.out)
        inputs = (getattr(args, name, None) for name in INPUTS)
        require_replaceable(args.out, filter(None, inputs))
    return kge_keras.load(args.run, verbose=True)
