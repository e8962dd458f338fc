"""One small graph, and ways to write and to read it back."""

FACTS = sorted(
    [
        ["Velmora", "lies_in", "Ostrand"],
        ["Quillby", "lies_in", "Ostrand"],
        ["Tarnwick", "lies_in", "Brevia"],
        ["Ostrand", "borders", "Brevia"],
        ["Velmora", "twinned_with", "Tarnwick"],
        ["Dunmere", "lies_in", "Brevia"],
    ]
)
LINKS = sorted([head, "linked_to", tail] for head, _, tail in FACTS)


def text(header, row, facts=FACTS):
    """`row` is a pattern with {h}, {r} and {t}, the row's number {n}, and {odd} as 0 or 1."""
    rows = [row.format(h=h, r=r, t=t, n=n, odd=n % 2) for n, (h, r, t) in enumerate(facts)]
    return "".join(f"{line}\n" for line in [header, *rows] if line)


def labelled(graph, facts=None):
    entities, relations = graph.entities.labels, graph.relations.labels
    facts = graph.facts if facts is None else facts
    return sorted([entities[h], relations[r], entities[t]] for h, r, t in facts)


def concepts(graph):
    return {(graph.entities.labels[e], graph.concept_labels[c]) for e, c in graph.concepts}


def attributes(graph):
    """Each value as the number that it was read as, or else as text."""
    return {
        (entity, name, value if kind == "text" else round(number, 3))
        for entity, name, value, kind, number in graph.attributes.itertuples(index=False)
    }
