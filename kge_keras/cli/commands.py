"""The commands on data and run folders. Each checks what it can before TensorFlow loads."""

import json
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

import kge_keras
from kge_keras.cli import printing
from kge_keras.errors import require_count
from kge_keras.graph import Graph, describe, load_graph
from kge_keras.outputs import require_replaceable
from kge_keras.recipes import Recipe, load_recipe
from kge_keras.run.folder import RunFolder
from kge_keras.serving.versions import MAX_K
from kge_keras.slots import TRIPLE
from kge_keras.tables import require_format

if TYPE_CHECKING:
    from kge_keras.run.run import Run


def inspect(args: Namespace) -> None:
    description = describe(_graph(args, args.seed or 0))
    print(json.dumps(description, indent=1) if args.json else printing.description(description))


def train(args: Namespace) -> None:
    if args.start_from:
        RunFolder(args.start_from).require_finished()
        args.recipe = args.recipe or RunFolder(args.start_from).config
    recipe = _recipe(args)
    graph = None if args.start_from and args.data is None else _graph(args, recipe.seed)
    run = kge_keras.train(
        graph,
        recipe,
        out=args.out,
        export_dir=args.export_dir,
        resume=args.resume,
        start_from=args.start_from,
    )
    if run is None:  # only the chief reports
        return
    print(f"\n{printing.metrics(run.metrics)}\n\n{printing.completions(run.completions)}\n")
    for note in run.completions.attrs["notes"]:
        print(note, file=sys.stderr)
    print(f"Run:         {run.path}")
    print(f"Report:      {run.folder.report}")
    print(f"Full list:   {run.folder.completions}")
    print(f"SavedModel:  {run.exported}")
    print(f"TensorBoard: tensorboard --logdir {run.folder.logs}")


def tune(args: Namespace) -> None:
    recipe = _recipe(args)
    graph = _graph(args, recipe.seed)
    options = ("trials", "minutes", "method", "space", "workers")
    try:
        result = kge_keras.tune(graph, args.out, recipe, **{k: getattr(args, k) for k in options})
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Stopped. Repeat the command to go on.") from None
    print(printing.search(result))


def evaluate(args: Namespace) -> None:
    metrics = _load(args).evaluate()
    print(json.dumps(metrics) if args.json else printing.metrics(metrics))


def predict(args: Namespace) -> None:
    asked = args.head, args.relation, args.tail
    by_member = args.members or (not args.json and args.relation is not None)
    table = _load(args).predict(*asked, args.k, args.include_known, by_member)
    if not args.json:  # the question would only repeat down the page
        given = [part for part in TRIPLE if getattr(args, part) is not None]
        table = table.drop(columns=given + [f"{part}_name" for part in given], errors="ignore")
    printing.answers(table, args.json)


def score(args: Namespace) -> None:
    table = _load(args).score(args.file)
    for note in table.attrs["notes"]:
        print(note, file=sys.stderr)
    if unknown := (table["error"] != "").sum():
        print(
            f"{unknown:,} of the rows have an unknown label; see the error column.", file=sys.stderr
        )
    printing.emit(table, args.out, args.json)


def complete(args: Namespace) -> None:
    table = _load(args).complete(
        args.k,
        relations=args.relation,
        entities=args.entity,
        min_probability=args.min_probability,
        rejected=args.rejected,
        all_pairs=args.all_pairs,
        max_scores=args.max_scores,
    )
    for note in table.attrs["notes"]:
        print(note, file=sys.stderr)
    printing.emit(table, args.out, args.json)


def similar(args: Namespace) -> None:
    printing.show(_load(args).similar(args.entity, args.k), args.json)


def embeddings(args: Namespace) -> None:
    printing.emit(_load(args).embeddings(args.member).reset_index(), args.out)


def export(args: Namespace) -> None:
    require_count(args.k, MAX_K)
    print(_load(args).export(args.to, args.k))


def _recipe(args: Namespace) -> Recipe:
    seed = {} if args.seed is None else {"seed": args.seed}
    return load_recipe(args.recipe or "default", dict(args.set) | seed)


def _graph(args: Namespace, seed: int) -> Graph:
    return load_graph(
        args.data, seed=seed, table=args.table, concepts=args.concepts, names=args.names
    )


def _load(args: Namespace) -> "Run":
    RunFolder(args.run).require_finished()
    if getattr(args, "out", None):
        require_format(args.out)
        inputs = (getattr(args, name, None) for name in ("file", "rejected"))
        require_replaceable(args.out, filter(None, inputs))
    return kge_keras.load(args.run, verbose=True)
