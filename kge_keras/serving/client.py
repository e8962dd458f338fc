"""Questions to a served model, with labels in and DataFrames out."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kge_keras.errors import UserError, require_count
from kge_keras.io.cells import TRIPLE
from kge_keras.io.formats import Source
from kge_keras.io.questions import read_questions
from kge_keras.io.sources import read_triples
from kge_keras.serving.connection import Connection

Outputs = dict[str, np.ndarray]
Label = str | None


class Client(Connection):
    """Asks a served model what a `Run` is asked, and gives the same columns.

    The arguments are those of `Connection`: `Client("127.0.0.1:8500", "countries")`.
    """

    def predict(
        self, head: Label = None, relation: Label = None, tail: Label = None, k: int = 10
    ) -> pd.DataFrame:
        """The k best fillers of the one part that is not given, of those that the export lists."""
        question = dict(zip(TRIPLE, (head, relation, tail), strict=True))
        given = {part: [str(label)] for part, label in question.items() if label is not None}
        if len(given) != 2:
            raise UserError("Give exactly two of head, relation and tail.")
        table, errors = self._answers(given, k)
        if errors[0]:
            raise UserError(f"{errors[0].capitalize()} {given[errors[0].split()[-1]][0]!r}.")
        return table.reset_index(drop=True)

    def predict_many(self, source: Source, k: int = 10) -> pd.DataFrame:
        """Like `predict`, for a file or DataFrame in which each row leaves one part empty.

        `question` counts the rows from 1. One that cannot be answered comes back as it was
        given, and `error` says why.
        """
        questions = read_questions(source)
        is_asked, notes = questions == "", questions.attrs["notes"]
        errors = pd.Series("give exactly two parts", questions.index, dtype=str)
        tables = []
        for part in TRIPLE:
            rows = questions[is_asked[part] & (is_asked.sum(axis=1) == 1)]
            if len(rows):
                table, errors[rows.index] = self._answers(dict(rows.drop(columns=part)), k)
                tables.append(table.set_axis(rows.index[table.index]))
                notes += table.attrs["notes"]
        failed = questions[errors != ""].assign(probability=np.nan)
        table = pd.concat([*tables, failed]).sort_index(kind="stable")
        table.insert(0, "question", table.index + 1)
        table = table.assign(error=errors[table.index].to_numpy()).reset_index(drop=True)
        table.attrs["notes"] = tuple(dict.fromkeys(notes))
        return table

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

    def embed(self, entities: Iterable[str]) -> pd.DataFrame:
        """The entities' rows of `Run.embeddings`."""
        labels = np.array([entities] if isinstance(entities, str) else list(entities), object)
        outputs = self.call("embed", entity=labels)
        if len(unknown := labels[outputs["error"] != ""]):
            raise UserError(f"Unknown entity {unknown[0]!r}.")
        return pd.DataFrame(outputs["embedding"], pd.Index(outputs["entity_label"], name="entity"))

    def _answers(self, given: dict, k: int) -> tuple[pd.DataFrame, np.ndarray]:
        """The answers, indexed by the position of their question, and each question's error."""
        require_count(k)
        (asked,) = set(TRIPLE) - set(given)
        outputs = self.call(f"predict_{asked}s", **given)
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
