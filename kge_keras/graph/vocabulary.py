"""Labels to ids and back."""

import unicodedata
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from kge_keras.errors import UserError, near_matches
from kge_keras.io.rdf import BASE, PREFIXES

SUGGESTIONS = 5
AMBIGUOUS, UNKNOWN = -1, -2


class Vocabulary:
    """The labels of a graph's entities or relations. A label's position is its id.

    Args:
        labels: distinct labels, in id order.
        names: display names by label, for any of the labels.
        kind: what to call a label in error messages.
        prefixes: namespaces by prefix, besides the usual ones, so that `ex:a` finds its IRI.
    """

    def __init__(
        self,
        labels: Iterable[str],
        names: Mapping[str, str] | None = None,
        kind: str = "label",
        prefixes: Mapping[str, str] | None = None,
    ) -> None:
        self.labels = np.array(list(labels), dtype=object)
        self.names = dict(names or {})
        self.kind, self.prefixes = kind, dict(prefixes or {})

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} labels, kind={self.kind!r})"

    def ids(self, labels: Iterable[str]) -> np.ndarray:
        """The id of each label or display name; -1 where it is unknown or ambiguous."""
        return np.fromiter((self._find(label, -1) for label in labels), np.int32)

    def id(self, label: str) -> int:
        """The id of one label or display name, or an error that offers near matches."""
        found = self._find(label, UNKNOWN)
        if found == UNKNOWN:
            near = ", ".join(map(repr, self._near(str(label))))
            raise UserError(
                f"Unknown {self.kind} {label!r}." + (f" Near matches: {near}." if near else "")
            )
        if found == AMBIGUOUS:
            owners = [repr(owner) for owner in self.labels[self._shown == label]]
            raise UserError(
                f"The {self.kind} name {label!r} belongs to {len(owners)} labels. Give one of "
                f"them: {', '.join(owners[:20])}{', ...' if len(owners) > 20 else '.'}"
            )
        return found

    def has(self, label: str) -> bool:
        return self._find(label, UNKNOWN) != UNKNOWN

    def display(self, ids: ArrayLike) -> np.ndarray:
        """The display name of each id where there is one, otherwise its label."""
        return self._shown[np.asarray(ids, dtype=np.intp)]

    def with_names(self, names: Mapping[str, str]) -> "Vocabulary":
        return Vocabulary(self.labels, names, self.kind, self.prefixes)

    def followed_by(self, more: "Vocabulary") -> "Vocabulary":
        """Both as one. It shares this one's tables, which take long to build."""
        both = Vocabulary((), kind=self.kind, prefixes=self.prefixes)
        later = {text: at + len(self) * (at >= 0) for text, at in more._id_by_text.items()}
        vars(both).update(
            labels=np.concatenate([self.labels, more.labels]),
            names=ChainMap(self.names, more.names),
            abbreviations=self.abbreviations,
            _shown=np.concatenate([self._shown, more._shown]),
            _id_by_text=ChainMap(self._id_by_text, later),
        )
        return both

    @cached_property
    def abbreviations(self) -> dict[str, int]:
        """The id of each prefixed name."""
        spaces = [(f"{prefix}:", space) for prefix, space in (*PREFIXES, *self.prefixes.items())]
        spaces.insert(0, ("", BASE))
        starts = tuple(space for _, space in spaces)
        iris = [(at, label) for at, label in enumerate(self.labels) if label.startswith(starts)]
        return {
            short + iri[len(space) :]: at
            for short, space in spaces
            for at, iri in iris
            if iri.startswith(space)
        }

    def _find(self, label: str, default: int) -> int:
        if label not in self._id_by_text:
            label = unicodedata.normalize("NFC", str(label).strip())  # As the readers do.
        found = self._id_by_text.get(label)
        return self.abbreviations.get(label, default) if found is None else found

    @cached_property
    def _shown(self) -> np.ndarray:
        return np.array([self.names.get(label, label) for label in self.labels], dtype=object)

    @cached_property
    def _id_by_text(self) -> dict[str, int]:
        by_label = {label: index for index, label in enumerate(self.labels)}
        by_name: dict[str, int] = {}
        for label, name in self.names.items():
            by_name[name] = AMBIGUOUS if name in by_name else by_label[label]
        return by_name | by_label

    def _near(self, text: str) -> list[str]:
        known, text = list(self._id_by_text), text.strip().lower()
        # Edit distance alone would miss the end of a long IRI.
        containing = sorted((label for label in known if text and text in label.lower()), key=len)
        near = containing[:3] + near_matches(text, known, SUGGESTIONS)
        return list(dict.fromkeys(near))[:SUGGESTIONS]
