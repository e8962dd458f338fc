"""The paper's table 1, and a schema's violations, written from the formulas and not the layers."""

from collections import Counter, defaultdict
from functools import cache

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
    entities, relations = (np.float64(w.numpy()) for w in member.weights)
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


def violations(facts, concepts, triples, acyclic):
    """[triples, 5] by counting: wrong concept, second value, reversed, loop and cycle.

    Cycles are looked for in the `acyclic` relations alone, which must have none.
    """
    facts = {tuple(fact) for fact in np.asarray(facts).tolist()}
    # A trait is an end that an entity fills, or a concept; ties go in the order of these keys.
    traits = defaultdict(Counter)
    for h, r, t in facts:
        traits[t][0, r, 0] += 1
        traits[h][0, r, 1] += 1
    fills = [(e, end) for e, own in traits.items() for end in own.elements()]
    for entity in {e for e, _ in concepts}:
        own, degree = [c for e, c in concepts if e == entity], max(1, traits[entity].total())
        traits[entity].update({(1, c): degree / len(own) for c in own})
    seen = Counter()
    for entity, end in fills:
        others = traits[entity] - Counter([end])
        seen.update({(end, trait): n / others.total() for trait, n in others.items()})

    @cache
    def lack(entity, end):
        main = sorted(traits[entity].items(), key=lambda item: (-item[1], item[0]))[:4]
        total = 0
        for trait, weight in main:
            margins = [
                sum(n for key, n in seen.items() if key[at] == own)
                for at, own in enumerate((end, trait))
            ]
            ratio = (seen[end, trait] + 0.5) / (np.prod(margins) / seen.total() + 0.5)
            total += (trait != end) * weight * min(0, np.log(ratio))
        return total / max(1, sum(weight for _, weight in main))

    def reaches(start, r, goal, hops=0):
        onward = (reaches(t, r, goal, hops + 1) for h, own, t in facts if (h, own) == (start, r))
        return (start == goal and hops > 1) or any(onward)

    checks = [
        lambda h, r, t: any(f[:2] == (h, r) and f[2] != t for f in facts),
        lambda h, r, t: any(f[1:] == (r, t) and f[0] != h for f in facts),
        lambda h, r, t: h != t and (t, r, h) in facts,
        lambda h, r, t: h == t,
        lambda h, r, t: r in acyclic and reaches(t, r, h),
    ]

    @cache
    def cost(check, relation):
        broken = [check(*fact) for fact in facts if fact[1] == relation]
        return min(0, np.log(2 * (sum(broken) + 1) / (len(broken) + 1)))

    rows = []
    for h, r, t in np.asarray(triples).tolist():
        tails, heads, *rest = (check(h, r, t) * cost(check, r) for check in checks)
        rows.append([lack(h, (0, r, 1)) + lack(t, (0, r, 0)), tails + heads, *rest])
    return np.array(rows)
