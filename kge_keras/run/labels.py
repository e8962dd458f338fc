"""Labels to ids and back, inside an exported graph."""

import unicodedata

import numpy as np
import tensorflow as tf

from kge_keras.graph import Vocabulary
from kge_keras.model import Ids

Outputs = dict[str, tf.Tensor]


class Labels(tf.Module):
    """A vocabulary in a table and variables, which are saved outside the 2 GB graph."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        spellings = [*vocabulary.labels, *vocabulary.names.values(), *vocabulary.abbreviations]
        # A graph cannot join an accent to its letter, so the table holds both forms.
        spellings += [unicodedata.normalize("NFD", text) for text in spellings]
        texts = np.array(list(dict.fromkeys(spellings)), object)
        self.ids = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        self.ids.insert(texts, vocabulary.ids(texts).astype(np.int64))
        shown = {"label": vocabulary.labels}
        if vocabulary.names:
            shown["name"] = vocabulary.display(np.arange(len(vocabulary)))
        # The last text is what id −1 shows.
        self.shown = {kind: tf.Variable(np.append(own, "")) for kind, own in shown.items()}

    def find(self, texts: tf.Tensor) -> Ids:
        """−1 for a text that is unknown."""
        ids = self.ids.lookup(tf.strings.strip(texts))
        return tf.cast(tf.ensure_shape(ids, texts.shape), tf.int32)

    def texts(self, ids: Ids, key: str) -> Outputs:
        """Labels and any display names, under `key` with "label" or "name" filled in."""
        shown = self.shown.items()
        return {key.format(kind): tf.gather(own, ids % own.shape[0]) for kind, own in shown}


def blanked(rows: tf.Tensor, error: tf.Tensor) -> tf.Tensor:
    is_fine = (error == "")[(..., *[None] * (rows.shape.rank - 1))]
    return tf.where(is_fine, rows, tf.zeros([], rows.dtype))
