"""What the values in the columns say of their roles."""

from functools import cached_property
from itertools import combinations

import pandas as pd

from kge_keras.io import values
from kge_keras.io.values import among

SAMPLE_ROWS = 50_000


class Shape:
    """Measures of one column, from a sample of its rows."""

    def __init__(self, column: pd.Series) -> None:
        self.cells = column.iloc[:: len(column) // SAMPLE_ROWS + 1]
        self.filled = self.cells[self.cells != ""]
        self.labels = self.filled.drop_duplicates()
        self.distinct = len(self.labels)
        self.is_sparse = 2 * len(self.filled) < len(self.cells) or not self.distinct
        self.is_unique = self.distinct == len(self.cells) > 2

    @cached_property
    def is_whole(self) -> bool:
        return values.is_whole(self.filled)

    @cached_property
    def is_measure(self) -> bool:
        """Whether it holds fractions or dates, which seldom name anything."""
        return not self.is_whole and values.is_measure(self.filled)

    @cached_property
    def is_code(self) -> bool:
        """Whether its labels are like C0009264."""
        return values.share(self.labels.str.fullmatch(r"[A-Za-z]\S*\d\d\S*")) >= values.MOST

    @cached_property
    def is_truth(self) -> bool:
        return values.is_truth(self.labels)

    @cached_property
    def is_mostly_truth(self) -> bool:
        return self.distinct < 20 and values.share(values.truths(self.filled).notna()) > 0.5

    @cached_property
    def is_direction(self) -> bool:
        return values.share(self.labels.str.lower().isin(["directed", "undirected", "mutual"])) == 1

    @cached_property
    def style(self) -> str:
        """How its labels mostly start: "A" for a capital, "0" for a digit, or else "a"."""
        starts = self.labels.str[:1]
        shares = {"A": starts.str.isupper(), "0": starts.str.isdigit()}
        return next((style for style, own in shares.items() if values.share(own) > 0.5), "a")

    def overlap(self, other: "Shape") -> float:
        """The share of the smaller set of labels that the other has too."""
        return among(self.labels, other.labels).sum() / max(1, min(self.distinct, other.distinct))

    def mirrors(self, other: "Shape") -> bool:
        """Whether each column's value tells the other's."""
        both = pd.concat([self.cells, other.cells], axis=1).drop_duplicates()
        return len(both) == self.cells.nunique() == other.cells.nunique()


def rival_order(shapes: list[Shape]) -> tuple[list[int], bool]:
    """Which of three unnamed columns are most likely the head, the relation and the tail, and
    whether that is beyond doubt. The usual order stands unless the shapes speak against it.

    The two ends share labels and are written alike, and the relation has few labels of its own.
    """
    middle = shapes[1]
    for order in ([0, 2, 1], [1, 0, 2]):
        rival, end, is_last = shapes[order[1]], shapes[2 - order[1]], order[1] == 2
        is_apart = max(rival.overlap(middle), rival.overlap(end)) < 0.1
        is_linked = middle.overlap(end) >= 0.1 and middle.distinct > 1
        if middle.is_whole and end.is_whole:  # ids that count from 0 overlap by chance
            is_apart |= rival.is_whole and 2 * rival.distinct <= end.distinct
            is_linked &= middle.distinct >= end.distinct / 3 and middle.distinct != rival.distinct
        is_alike = middle.style == end.style != rival.style
        is_far_fewer = middle.distinct >= max(10, 3 * rival.distinct)
        if is_linked and is_last and (rival.is_measure or (rival.is_whole and is_apart)):
            return order, False
        signs = (
            is_linked and rival.distinct <= middle.distinct,
            is_alike and middle.distinct > max(2, rival.distinct),
            is_far_fewer and is_last,
        )
        if is_apart and any(signs):
            return order, is_linked and is_far_fewer and not rival.is_whole
    return [0, 1, 2], not middle.is_measure


def likeliest_triple(shapes: dict[int, Shape]) -> dict[str, int]:
    """A guess among more than three unnamed columns, to offer and not to act on."""
    usable = [at for at, own in shapes.items() if not own.is_measure and own.distinct > 1][:8]
    usable = usable if len(usable) > 2 else [*shapes]

    def fit(ends: tuple[int, int]) -> tuple:
        head, tail = (shapes[at] for at in ends)
        shared = among(head.labels, tail.labels).sum() * (not head.cells.equals(tail.cells))
        return shared, ends == (usable[0], usable[2])

    head, tail = max(combinations(usable, 2), key=fit)
    rest = (at for at in usable if at not in (head, tail))
    return {"head": head, "relation": min(rest, key=lambda at: shapes[at].distinct), "tail": tail}
