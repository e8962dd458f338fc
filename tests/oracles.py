"""The paper's table 1 in float64 NumPy, written from the formulas and not from the layers."""

import numpy as np


def _complex(row):
    real, imaginary = np.split(row, 2)
    return real + 1j * imaginary


def _transh(h, r, t):
    r, w = np.split(r, 2)
    w = w / np.linalg.norm(w)
    return -np.sum(((h - (w @ h) * w) + r - (t - (w @ t) * w)) ** 2)


def _transr(h, r, t):
    r, m = r[: len(h)], r[len(h) :].reshape(len(h), len(h))
    return -np.sum((m @ h + r - m @ t) ** 2)


def _transd(h, r, t):
    (h, w_h), (r, w_r), (t, w_t) = (np.split(row, 2) for row in (h, r, t))
    eye = np.eye(len(h))
    return -np.sum(((np.outer(w_r, w_h) + eye) @ h + r - (np.outer(w_r, w_t) + eye) @ t) ** 2)


FORMULAS = {
    "transe": lambda h, r, t: -np.sum((h + r - t) ** 2),
    "transh": _transh,
    "transr": _transr,
    "transd": _transd,
    "rescal": lambda h, r, t: h @ r.reshape(len(h), len(h)) @ t,
    "distmult": lambda h, r, t: h @ np.diag(r) @ t,
    "hole": lambda h, r, t: r @ [h @ np.roll(t, -k) for k in range(len(h))],
    "complex": lambda h, r, t: (_complex(h) @ np.diag(_complex(r)) @ _complex(t).conj()).real,
    "rotate": lambda h, r, t: -np.sum(np.abs(_complex(h) * np.exp(1j * r) - _complex(t)) ** 2),
}


def all_scores(member):
    """[anchor, slot, answer] for an embedding."""
    formula = FORMULAS[type(member).__name__.lower()]
    entities, relations = (np.float64(w.numpy()) for w in (member.entities, member.relations))
    scores = np.empty((len(entities), 2 * member.num_relations, len(entities)))
    for anchor, slot, answer in np.ndindex(scores.shape):
        a, c = entities[anchor], entities[answer]
        if member.reciprocal:
            scores[anchor, slot, answer] = formula(a, relations[slot], c)
        else:
            head, tail = (c, a) if slot % 2 else (a, c)
            scores[anchor, slot, answer] = formula(head, relations[slot // 2], tail)
    return scores


def log_sigmoid(scores):
    return -np.logaddexp(0, -scores)


def scrambled(member, seed=0):
    """The member with every weight random, so that no identity matrix hides a mistake."""
    rng = np.random.default_rng(seed)
    member.set_weights([rng.normal(0, 0.5, w.shape) for w in member.get_weights()])
    return member


def random_facts(seed, entities, relations, count):
    ids = np.random.default_rng(seed).integers(0, (entities, relations, entities), (count, 3))
    return np.unique(ids, axis=0).astype(np.int32)
