"""The exported question about an entity that the model has not seen, given its facts."""

import tensorflow as tf

from kge_keras.graph import HEAD, TAIL
from kge_keras.graph.arrivals import MAX_FACTS
from kge_keras.run.labels import Labels, Outputs, blanked
from kge_keras.tasks.predict import predict
from kge_keras.tasks.welcome import Welcome


def predict_new(
    welcome: Welcome, entities: Labels, relations: Labels, k: int, **columns: tf.Tensor
) -> Outputs:
    """Each row leaves `head` or `tail` empty. Its `context` has a fact on each line, with tabs
    between the parts. One label among the question and its context may be new."""
    new_id, num_relations = welcome.knowledge.graph.sizes

    def answer(row: Outputs) -> Outputs:
        head, tail = (tf.strings.strip(row[end]) for end in ("head", "tail"))
        lines = tf.strings.split(row["context"], "\n")
        cells = tf.strings.split(lines[tf.strings.strip(lines) != ""], "\t")
        parts = tf.strings.strip(cells[:MAX_FACTS].to_tensor("", shape=[None, 3]))
        ends = tf.concat([[tf.where(head == "", tail, head)], parts[:, 0], parts[:, 2]], 0)
        ids = entities.find(ends)
        label = tf.concat([ends[ids < 0], [""]], 0)[0]
        kinds = relations.find(tf.concat([[row["relation"]], parts[:, 1]], 0))
        faults = {
            "give one of head and tail": (head == "") == (tail == ""),
            "unknown relation": kinds[0] < 0,
            "the context has too many facts": cells.nrows() > MAX_FACTS,
            "a line of the context needs three parts, with tabs between": tf.reduce_any(
                (cells[:MAX_FACTS].row_lengths() != 3) | tf.reduce_any(parts == "", 1)
            ),
            "unknown relation in the context": tf.reduce_any(kinds < 0),
            "more than one label is new": tf.reduce_any((ids < 0) & (ends != label)),
        }
        error = tf.concat([tf.constant([*faults])[tf.stack([*faults.values()])], [""]], 0)[:1]
        ids, kinds = tf.where(ids < 0, new_id, ids), tf.maximum(kinds, 0)

        # A fact that is given twice counts once.
        heads, tails = tf.split(tf.cast(ids[1:], tf.int64), 2)
        keys = (heads * num_relations + tf.cast(kinds[1:], tf.int64)) * (new_id + 1) + tails
        keys = tf.unique(keys).y
        pairs, tails = keys // (new_id + 1), keys % (new_id + 1)
        facts = tf.stack([pairs // num_relations, pairs % num_relations, tails], 1)
        given = {"facts": tf.cast(facts, tf.int32), "count": tf.cast(label != "", tf.int32)}
        knowledge = welcome.admit(room, arrays | given)
        directed = 2 * kinds[:1] + tf.where(head == "", HEAD, TAIL)
        found = predict(knowledge, ids[:1], directed, k)

        def shown(ids: tf.Tensor, key: str) -> Outputs:
            texts = entities.texts(ids, key).items()
            return {name: tf.where(ids == new_id, label, own) for name, own in texts}

        found |= shown(found.pop("ids"), "{}s")
        found = {name: blanked(own, error) for name, own in found.items()} | {"error": error}
        for end, own in (("head", head), ("tail", tail)):
            found |= shown(tf.where(own == "", -1, ids[:1]), end + "_{}")
        found |= relations.texts(relations.find(row["relation"][None]), "relation_{}")
        return {name: own[0] for name, own in found.items()}

    room, arrays = welcome.undescribed()
    count = tf.size(columns["head"])
    # A row of blanks fills an empty batch.
    rows = {
        name: tf.concat([own, [""]], 0)[: tf.maximum(count, 1)] for name, own in columns.items()
    }
    texts = [f"{kind}s" for kind in entities.shown]
    texts += [f"{end}_{kind}" for end in ("head", "tail") for kind in entities.shown]
    texts += ["error", *(f"relation_{kind}" for kind in relations.shown)]
    dtypes = dict.fromkeys(texts, tf.string) | dict.fromkeys(
        ["probabilities", "answerable"], tf.float32
    )
    found = tf.map_fn(answer, rows, parallel_iterations=1, fn_output_signature=dtypes)
    return {
        name: tf.ensure_shape(own[:count], [None, k][: own.shape.rank])
        for name, own in found.items()
    }
