"""Questions to a served model, with labels in and DataFrames out."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kge_keras.errors import UserError, require_count
from kge_keras.io.cells import TRIPLE
from kge_keras.io.formats import Source
from kge_keras.io.questions import answered, read_questions, refusal
from kge_keras.io.sources import read_triples
from kge_keras.serving.connection import Connection

Outputs = dict[str, np.ndarray]
Label = str | None


class Client(Connection):
    """Asks a served model what a `Run` is asked, and gives the same columns.

    The arguments are those of `Connection`: `Client("127.0.0.1:8500", "countries")`.
    """

    def predict(
        self,
        head: Label = None,
        relation: Label = None,
        tail: Label = None,
        k: int = 10,
        context: Source | None = None,
    ) -> pd.DataFrame:
        """The k best fillers of the one part that is not given, of those that the export lists.

        `context` has facts about one entity that the model has not seen.
        """
        question = dict(zip(TRIPLE, (head, relation, tail), strict=True))
        given = {part: [str(label)] for part, label in question.items() if label is not None}
        if len(given) != 2:
            raise UserError("Give exactly two of head, relation and tail.")
        table, errors = self._answers(given, k, context)
        if errors[0]:
            raise refusal(errors[0], {part: labels[0] for part, labels in given.items()})
        return table.reset_index(drop=True)

    def predict_many(
        self, source: Source, k: int = 10, context: Source | None = None
    ) -> pd.DataFrame:
        """Like `predict`, for a file or DataFrame in which each row leaves one part empty.

        `question` counts the rows from 1. One that cannot be answered comes back as it was
        given, and `error` says why.
        """

        def answer(rows: pd.DataFrame, part: str) -> tuple[pd.DataFrame, np.ndarray]:
            return self._answers(dict(rows.drop(columns=part)), k, context)

        return answered(read_questions(source), answer)

    def score(self, source: Source) -> pd.DataFrame:
        """One row for each row of a file or DataFrame of triples, as `Run.score` describes it."""
        table = read_triples(source)
        outputs = self.call("score_triples", **table)
        votes = [key for key in outputs if key.startswith("vote_")]
        keys = ["probability", "verdict", "known", "agreement", *votes]
        judged = pd.DataFrame({key: outputs[key] for key in keys})[outputs["error"] == ""]
        scored = table.join(judged.astype({"verdict": "boolean", "known": "boolean"}))
        scored["error"], scored.attrs = outputs["error"], table.attrs
        return scored

    def support(self, source: Source) -> pd.DataFrame:
        """For each row of a file or DataFrame of triples, a row for each chain of known `facts`
        that speaks for it, with its rule's `confidence`. `question` counts the triples from 1."""
        table = read_triples(source)
        outputs = self.call("explain_triples", **table)
        if len(failed := np.flatnonzero(outputs["error"] != "")):
            raise refusal(outputs["error"][failed[0]], table.iloc[failed[0]].to_dict())
        places = rows, _ = np.nonzero(outputs["confidences"] > 0)
        chains = np.stack([outputs[f"support_{part}_labels"][places] for part in TRIPLE], -1)
        table = table.iloc[rows].reset_index(drop=True)
        table.insert(0, "question", rows + 1)
        facts = [own[own[:, 0] != ""].tolist() for own in chains]
        return table.assign(confidence=outputs["confidences"][places].astype(float), facts=facts)

    def embed(self, entities: Iterable[str]) -> pd.DataFrame:
        """The entities' rows of `Run.embeddings`."""
        labels = np.array([entities] if isinstance(entities, str) else list(entities), object)
        outputs = self.call("embed", entity=labels)
        if len(unknown := labels[outputs["error"] != ""]):
            raise UserError(f"Unknown entity {unknown[0]!r}.")
        return pd.DataFrame(outputs["embedding"], pd.Index(outputs["entity_label"], name="entity"))

    def _answers(
        self, given: dict, k: int, context: Source | None
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """The answers, indexed by the position of their question, and each question's error."""
        require_count(k)
        (asked,) = set(TRIPLE) - set(given)
        if context is None:
            outputs = self.call(f"predict_{asked}s", **given)
        elif asked == "relation":
            raise UserError("With a context, a served model gives heads and tails only.")
        else:
            count = len(given["relation"])
            more = {asked: [""] * count, "context": [_as_text(context)] * count}
            outputs = self.call("predict_new", **given, **more)
        rows, ranks = np.nonzero(outputs["labels"][:, :k] != "")

        def texts(kind: str, suffix: str) -> Outputs:
            keys = {part: f"{kind}s" if part == asked else f"{part}_{kind}" for part in TRIPLE}
            return {
                part + suffix: outputs[key][(rows, ranks) if part == asked else rows]
                for part, key in keys.items()
                if key in outputs
            }

        shares = {"probability": outputs["probabilities"][rows, ranks].astype(float)}
        if "answerable" in outputs:  # an export of format 1 has none
            shares["answerable"] = outputs["answerable"][rows].astype(float)
        table = pd.DataFrame(texts("label", "") | shares | texts("name", "_name"), rows)
        most = outputs["labels"].shape[1]
        note = f"The export lists {most} answers to a question. For more, export with a larger k."
        table.attrs["notes"] = (note,) * (k > most)
        return table, outputs["error"]


def _as_text(context: Source) -> str:
    rows = read_triples(context).to_numpy()
    if any(mark in label for label in rows.ravel() for mark in "\t\n"):
        raise UserError("A label in a served model's context cannot hold a tab or a line break.")
    return "\n".join(map("\t".join, rows))
