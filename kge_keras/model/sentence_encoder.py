"""Runs a pretrained sentence encoder of the BERT family, and caches its vectors."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.errors import UserError
from kge_keras.io.downloads import cache_folder
from kge_keras.io.pretrained import FILES, locate_encoder
from kge_keras.io.progress import progress_bar
from kge_keras.io.storage import load_arrays, save_arrays

MAX_TOKENS, TOKENS_AT_ONCE = 128, 2048


def encode(texts: list[str], name: str, verbose: bool = False) -> np.ndarray:
    """A vector for each text, and zeros for an empty one. Only new texts are encoded."""
    folder, fingerprint = locate_encoder(name), hashlib.sha256()
    for file in FILES:
        with (folder / file).open("rb") as content:
            fingerprint.update(hashlib.file_digest(content, "sha256").digest())
    path = cache_folder() / "vectors" / f"{fingerprint.hexdigest()[:32]}.npz"
    stored = load_arrays(path) if path.exists() else {}
    keys = np.array([hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts], "S32")
    known = set(stored.get("keys", ()))
    if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
        vectors = SentenceEncoder(folder)([*new.values()], verbose).astype(np.float16)
        more = {"keys": np.array([*new]), "vectors": vectors}
        stored = {n: np.concatenate([stored[n], own]) if stored else own for n, own in more.items()}
        save_arrays(path, **stored)
    vectors = stored["vectors"][pd.Index(stored["keys"].astype(str)).get_indexer(keys.astype(str))]
    return vectors.astype(np.float32) * np.array([*map(bool, texts)])[:, None]


class SentenceEncoder:
    """The forward pass of BERT or XLM-RoBERTa in TensorFlow, from a Hugging Face folder."""

    def __init__(self, folder: Path) -> None:
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer, Truncation

        self.config = json.loads((folder / "config.json").read_bytes())
        pooling = folder / "1_Pooling" / "config.json"
        self.takes_first = pooling.exists() and json.loads(pooling.read_bytes()).get(
            "pooling_mode_cls_token"
        )
        # RoBERTa counts positions from past its padding token.
        self.first_position = (
            0 if self.config["model_type"] == "bert" else self.config["pad_token_id"] + 1
        )
        try:
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            self.weights = {
                name.removeprefix("bert.").removeprefix("roberta."): tf.constant(own.astype("f"))
                for name, own in load_file(folder / "model.safetensors").items()
            }
        except Exception as error:  # both libraries raise no narrower kind
            raise UserError(f"Cannot read the encoder in {folder}: {error}") from error
        positions = self.config["max_position_embeddings"] - self.first_position
        tokenizer.padding, tokenizer.truncation = (
            None,
            Truncation(max_length=min(MAX_TOKENS, positions)),
        )
        self.tokenizer = tokenizer.compile()

    def __call__(self, texts: list[str], verbose: bool = False) -> np.ndarray:
        """Vectors of unit length. Texts of one length go together, so nothing is padded."""
        tokens = [[*own.ids] or [0] for own in self.tokenizer.encode_batch(texts)]
        forward = tf.function(
            self._forward, [tf.TensorSpec([None, None], tf.int32)], autograph=False
        )
        vectors = np.empty((len(texts), self.config["hidden_size"]), np.float32)
        with progress_bar("reading", len(texts), "texts", verbose) as bar:
            for length, rows in pd.Series(tokens).groupby([*map(len, tokens)]).indices.items():
                for part in np.array_split(rows, -(-len(rows) * length // TOKENS_AT_ONCE)):
                    vectors[part] = forward(np.array([tokens[at] for at in part], np.int32))
                    bar.update(len(part))
        return vectors

    def _forward(self, tokens: tf.Tensor) -> tf.Tensor:
        (count, length), width = tf.unstack(tf.shape(tokens)), self.config["hidden_size"]
        heads, table = self.config["num_attention_heads"], "embeddings.{}_embeddings.weight".format
        states = (
            tf.gather(self.weights[table("word")], tokens) + self.weights[table("token_type")][0]
        )
        states += self.weights[table("position")][self.first_position :][:length]
        states = self._normal(tf.reshape(states, [-1, width]), "embeddings")
        for layer in map("encoder.layer.{}.".format, range(self.config["num_hidden_layers"])):
            query, key, value = (
                tf.reshape(
                    self._dense(states, f"{layer}attention.self.{part}"), [count, length, heads, -1]
                )
                for part in ("query", "key", "value")
            )
            attention = tf.nn.softmax(
                tf.einsum("bqhd,bkhd->bhqk", query, key) / (width / heads) ** 0.5
            )
            mixed = tf.reshape(tf.einsum("bhqk,bkhd->bqhd", attention, value), [-1, width])
            states += self._dense(mixed, f"{layer}attention.output.dense")
            states = self._normal(states, f"{layer}attention.output")
            inner = tf.nn.gelu(self._dense(states, f"{layer}intermediate.dense"))
            states = self._normal(
                states + self._dense(inner, f"{layer}output.dense"), f"{layer}output"
            )
        states = tf.reshape(states, [count, length, width])
        return tf.math.l2_normalize(
            states[:, 0] if self.takes_first else tf.reduce_mean(states, 1), 1
        )

    def _dense(self, states: tf.Tensor, name: str) -> tf.Tensor:
        product = tf.matmul(states, self.weights[f"{name}.weight"], transpose_b=True)
        return tf.nn.bias_add(product, self.weights[f"{name}.bias"])

    def _normal(self, states: tf.Tensor, name: str) -> tf.Tensor:
        mean, variance = tf.nn.moments(states, [1], keepdims=True)
        scaled = (states - mean) * tf.math.rsqrt(variance + self.config["layer_norm_eps"])
        return (
            scaled * self.weights[f"{name}.LayerNorm.weight"]
            + self.weights[f"{name}.LayerNorm.bias"]
        )
