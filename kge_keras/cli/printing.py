"""Results as text for the terminal."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from tabulate import tabulate

from kge_keras.graph import Graph
from kge_keras.io.cells import TRIPLE
from kge_keras.io.tables import write_table, write_tsv
from kge_keras.run.margins import figure, meaningful, num_tested

if TYPE_CHECKING:
    from kge_keras.tuning.search import SearchResult

SHOWN_COMPLETIONS, SHOWN_RELATIONS = 15, 30


def tell(*notes: str) -> None:
    print(*(f"{note}\n" for note in notes), sep="", end="", file=sys.stderr, flush=True)


def unanswered(table: pd.DataFrame) -> None:
    if failed := (table["error"] != "").sum():
        tell(f"{failed:,} of the rows have no answer; see the error column.")


def show(table: pd.DataFrame, as_json: bool) -> None:
    """Print a short table for reading, or as JSON."""
    print(table.to_json(orient="records", indent=1) if as_json else _aligned(_named(table)))


def answers(table: pd.DataFrame, as_json: bool) -> None:
    """Print the answers to one question. For reading, their common `answerable` goes on top."""
    tell(*table.attrs.get("notes", ()))
    if not as_json and "answerable" in table and len(table):
        chance, table = table["answerable"].iloc[0], table.drop(columns="answerable")
        if chance < 0.5:
            print(f"Probably no answer is missing (the chance of one is {chance:.1%}).\n")
    show(table, as_json)


def emit(table: pd.DataFrame, out: Path | None, as_json: bool = False) -> None:
    """Write a table of any length to a file, or print it as TSV or JSON."""
    tell(*table.attrs.get("notes", ()))
    if out:
        write_table(table, out)
        tell(f"Wrote {len(table):,} rows to {out}.")
    if as_json:
        show(table, as_json)
    elif not out:
        write_tsv(table, sys.stdout)


def description(about: dict[str, Any]) -> str:
    splits = ", ".join(f"{count:,} {name}" for name, count in about["splits"].items())
    lines = [
        f"{about['name']}: {about['facts']:,} facts, {about['entities']:,} entities, "
        f"{about['relations']:,} relations, {about['concepts']:,} given concepts, "
        f"{about['names']:,} display names, {about['attributes']:,} attribute values",
        f"Split {'by seed' if about['split_by_seed'] else 'as given'}: {splits}",
        *about["notes"],
    ]
    for name, columns in about["mapping"].items():
        rows = [{"column": column, "is": _column(own)} for column, own in columns.items()]
        lines += ["", f"The table {name!r}", _aligned(pd.DataFrame(rows))]
    tables = {
        "Attributes": about["by_attribute"],
        "Relations": about["by_relation"],
        "Their shape, with the share of facts that are exceptions": [
            *map(_schema, about["schema"])
        ],
        "Leaking pairs": about["leaks"],
    }
    for title, rows in tables.items():
        if rows:
            is_cut = len(rows) > SHOWN_RELATIONS
            more = f" (the first {SHOWN_RELATIONS}; --json lists all)" if is_cut else ""
            lines += ["", f"{title}{more}", _aligned(pd.DataFrame(rows[:SHOWN_RELATIONS]))]
    if about["leaks"]:
        lines.append(f"{about['leaked_facts']:,} held-out facts are a training fact reversed.")
    return "\n".join(lines)


def metrics(found: dict[str, Any]) -> str:
    found, lines = meaningful(found), []
    if "test" in found:
        title = f"{num_tested(found):,} test facts, heads and tails together"
        lines += [title, _ranking(found["test"], found.get("margins"))]
        if found["best_epochs"].get("finetuning"):
            lines += ["", "Before fine-tuning", _ranking(found["pretrained"]["test"])]
        elif "finetuning" in found["best_epochs"]:
            lines.append("Fine-tuning did not help on validation, so it was undone.")
        covered = figure(found, "coverage", ".1%")
        lines += ["", f"The candidates by concept cover {covered} of the test facts."]
    if verdicts := found.get("classification"):
        lines.append(
            f"Verdicts on test facts and {verdicts['negatives']} false triples: accuracy "
            f"{figure(verdicts, 'accuracy')}, calibration error "
            f"{figure(verdicts, 'expected_calibration_error')}."
        )
    if listed := found.get("completion"):
        lines.append(
            f"With the test facts hidden, {figure(listed, 'precision', '.1%')} of the top "
            f"{listed['listed']:,} completions{_searched(listed['share_searched'])} are test facts."
        )
    if lost := found.get("retrieval"):
        lines.append(
            f"Answers come from retrieved candidates, unless you add --exact. On "
            f"{lost['questions']} questions, they hold {lost['top_10']:.1%} of the exact top 10 "
            f"({lost['top_10_by_probability']:.1%} by probability), and the first answer's "
            f"probability is off by {lost['probability_error']:.3f} on average."
        )
    return "\n".join([*lines, *found["notes"]])


def completions(table: pd.DataFrame) -> str:
    if table.empty:
        return f"No missing facts were found{_searched(table.attrs['share'])}."
    shown = _named(table.head(SHOWN_COMPLETIONS))[
        ["head", "relation", "tail", "probability", "support"]
    ]
    title = f"Most probable missing facts{_searched(table.attrs['share'])}"
    rest = "\n`kge-keras complete` searches the whole graph." * (table.attrs["share"] < 1)
    return f"{title}\n{_aligned(shown)}{rest}"


def explanation(table: pd.DataFrame, graph: Graph) -> str:
    about = table.attrs
    if about["known"]:
        state = "a known fact" + (
            f", wrong with probability {about['wrong']:.2f}" if "wrong" in about else ""
        )
    else:
        state = (
            f"probability {about['probability']:.3f}"
            + ", and entailed by the facts" * about["entailed"]
        )
    lines = [f"{' '.join(about.get(f'{part}_name', about[part]) for part in TRIPLE)}: {state}", ""]
    for row in table[table["kind"] != "member"].to_dict("records"):
        held = (
            ""
            if pd.isna(row["cases"])
            else " (confidence {confidence:.2f}; {count:,} of {cases:,} cases)".format(**row)
        )
        lines.append(f"{row['kind']:<8} {row['reason']}{held}")
        cited = graph.ids(pd.DataFrame(row["facts"], columns=TRIPLE))
        lines += [f"{'':<10} {own}" for own in graph.sentences(cited)]
    members = table[table["kind"] == "member"].sort_values("share", ascending=False)
    shares = ", ".join(map("{} {:+.0%}".format, members["reason"], members["share"]))
    return "\n".join(map(_printable, [*lines, f"{'members':<8} {shares}"]))


def search(result: "SearchResult") -> str:
    best = result.trials.head(5).set_index("trial").T
    best = best.map(lambda value: f"{value:.4g}" if isinstance(value, float) else value)
    verdict = "the best trial" if result.best_mrr > result.base_mrr else "the starting recipe"
    return (
        f"The best trials\n{_aligned(best.reset_index(names='trial'))}\n\n"
        f"Validation MRR at the full budget: {result.base_mrr:.4f} for the starting recipe, "
        f"{result.best_mrr:.4f} for the best trial.\n"
        f"{result.path} holds {verdict}. Use it with: train --recipe {result.path}"
    )


def _searched(share: float) -> str:
    return f" (from a promising {share:.2%} of the graph)" if share < 1 else ""


def _ranking(by_name: dict[str, Any], margins: dict[str, Any] | None = None) -> str:
    columns = {"mrr": "MRR", "hits@1": "H@1", "hits@3": "H@3", "hits@10": "H@10"}
    averages = [(name, {s: own[s]["average"] for s in own}) for name, own in by_name.items()]
    if margins:
        averages.insert(1, ("  ± (95%)", margins))
    rows = [
        {"": name}
        | {
            f"{setting * (key == 'mrr')}\n{title}" + " " * (setting == "raw"): own[setting][key]
            for setting in ("filtered", "raw")
            for key, title in columns.items()
        }
        for name, own in averages
    ]
    return _aligned(pd.DataFrame(rows))


def _column(about: str | dict[str, str]) -> str:
    if isinstance(about, str):
        return about
    return ", ".join([about["kind"], *(f"{k} {own!r}" for k, own in about.items() if k != "kind")])


def _schema(about: dict[str, Any]) -> dict[str, str]:
    def listed(shares: dict[str, float]) -> str:
        return ", ".join(f"{name} ({n:.1%})" if n else name for name, n in shares.items())

    ends = {
        f"{end}s": listed({", ".join(about[f"{end}_concepts"]): about[f"{end}_exceptions"]})
        for end in ("head", "tail")
    }
    return {"relation": about["relation"], **ends, "constraints": listed(about["constraints"])}


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """Display names in the place of labels."""
    names = {
        column.removesuffix("_name"): column
        for column in table
        if column.endswith("_name") and not column.startswith(("by_", "vote_"))
    }
    shown = table.assign(**{label: table[name] for label, name in names.items()})
    return shown.drop(columns=list(names.values()))


def _aligned(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        return _printable(f"{value:.3f}" if isinstance(value, float) else str(value))

    sides = ["right" if dtype.kind in "if" else "left" for dtype in table.dtypes]
    rows = [[cell(value) for value in row] for row in table.itertuples(index=False)]
    return tabulate(rows, list(table), disable_numparse=True, colalign=sides if rows else None)


def _printable(text: str) -> str:
    """A label must not be able to steer the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
