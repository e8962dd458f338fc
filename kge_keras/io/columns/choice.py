"""Weighs the header as a whole against the shape of the columns, and chooses or refuses."""

from collections.abc import Mapping
from functools import cache

from kge_keras.errors import UserError
from kge_keras.io.cells import TRIPLE, Cells
from kge_keras.io.columns import naming
from kge_keras.io.columns.naming import Ends
from kge_keras.io.columns.option import as_option, positions
from kge_keras.io.columns.shapes import Shape, likeliest_triple, rival_order

Roles = dict[str, int]
Reading = Mapping[str, int | None]
TABLE = "--table for a table with a row for each thing or link"
MARGIN = 0.5  # two readings whose scores are closer than this are both plausible


class Chooser:
    """Finds each role's column in `cells`, whose header has been taken off.

    Args:
        given: what the user said, which stands.
        is_network: the format has ends for certain, but need not have relations.
        is_trusted: nothing is doubted for its shape, since the rows are not a whole graph.
    """

    def __init__(
        self, cells: Cells, given: dict[str, str], is_network: bool, is_trusted: bool
    ) -> None:
        self.cells, self.is_network, self.is_trusted = cells, is_network, is_trusted
        self.header = cells.header or [""] * cells.rows.shape[1]
        self.words = [frozenset(naming.words(name)) for name in self.header]
        self.shape = cache(lambda at: Shape(cells.rows[at]))
        self.roles, self.given = positions(given, cells), given
        self.is_told = "head" in given and "tail" in given

    def choose(self) -> Roles:
        """Each role's position. An edge list has no relation. Columns such as `head_name`,
        `head_kind` and `direction` get roles too."""
        if self.is_trusted and not self.given and self.header == TRIPLE:  # nothing to judge
            return {role: at for at, role in enumerate(TRIPLE)}
        ends = self._find_ends()
        if "relation" not in self.given:
            self._find_relation(ends)
        self._find_facets(ends)
        doubts = [] if "truth" in self.given else self._find_truth()
        self._fill()
        if doubts := [at for at in doubts if at in self._spare]:
            problem = f"has a column of yes and no, {self.header[doubts[0]]!r}, for its rows"
            raise self._refusal(
                problem,
                ({"truth": doubts[0]}, "if no means that a row is false"),
                ({"truth": None}, "if every row is a fact"),
            )
        return self.roles

    @property
    def _spare(self) -> list[int]:
        """The columns without a role. Under a header, only named ones may get one."""
        every = range(len(self.header))
        own = (at for at in every if self.header[at] or not self.cells.header)
        return [at for at in own if at not in self.roles.values()]

    def _find_ends(self) -> Ends | None:
        def is_free(role: str, at: int) -> bool:
            return self.roles[role] == at if role in self.roles else at in self._spare

        def score(ends: Ends) -> float:
            shapes = self.shape(ends.head), self.shape(ends.tail)
            is_odd = any(own.is_sparse for own in shapes) or all(own.is_measure for own in shapes)
            # Codes under an unknown word, such as `subject_cui`, tell more apart than names do.
            rest = naming.facet(self.header[ends.head], ends.sides[0]) - naming.ID - naming.NAME
            is_coded = bool(rest) and ends.is_matched and all(own.is_code for own in shapes)
            return ends.score - 5 * is_odd + 1.5 * is_coded

        named = naming.ends(self.header)
        found = [own for own in named if is_free("head", own.head) and is_free("tail", own.tail)]
        best = max(found, key=score, default=None)
        if best is None or (score(best) < -1 and len(self._spare) > 3):
            return None
        self.roles |= {"head": best.head, "tail": best.tail}
        pairs = [(own.head, own.tail) for own in found if score(best) - score(own) < MARGIN]
        if best.score < 3 and not (self.is_told or self.is_trusted or self.is_network):
            pairs += [(at, best.tail) for at in self._spare if self._is_likelier_head(at, best)]
        if len(pairs := [*dict.fromkeys(pairs)]) > 1:
            readings = (({"head": head, "tail": tail}, "") for head, tail in pairs[:3])
            raise self._refusal("has several columns that may be the head or the tail", *readings)
        return best

    def _is_likelier_head(self, at: int, best: Ends) -> bool:
        """Whether a column of unknown name may be the head, and `source` only tell who said so."""
        own, head, tail = map(self.shape, (at, best.head, best.tail))
        known = naming.ID | naming.SIDES | naming.KIND | naming.WEIGHT
        if self.words[at] & known or naming.relation_score(self.header[at]):
            return False
        if own.is_sparse or own.is_whole or own.is_measure or head.overlap(tail):
            return False
        is_few = head.distinct <= min(20, own.distinct / 3) and at < best.head
        return is_few or (own.overlap(tail) >= 0.1 and not own.cells.equals(tail.cells))

    def _find_relation(self, ends: Ends | None) -> None:
        def score(at: int) -> float:
            named = naming.relation_score(self.header[at], ends)
            if self.is_network and self.header[at] == "key":  # of NetworkX's parallel edges
                return 0.5 * (self._suits_relation(at) and not self.shape(at).is_unique)
            if not named or (own := self.shape(at)).is_sparse or own.is_measure or own.is_direction:
                return 0.25 * (named >= 4 and self.words[at] <= naming.RELATION)  # a last resort
            if self.words[at] & naming.RELATION:
                return named - 3.5 * (own.is_unique and bool(self.words[at] & naming.ID))
            return 0 if own.is_truth else named - 0.75 * (own.distinct == 1)

        found = sorted((at for at in self._spare if score(at) > 0), key=score, reverse=True)
        for at in found[1:]:
            is_close = score(found[0]) - score(at) < MARGIN
            if is_close and not self.shape(at).mirrors(self.shape(found[0])):
                readings = (({"relation": own}, "") for own in (found[0], at))
                raise self._refusal("has several columns that may be the relation", *readings)
        if found:
            self.roles["relation"] = found[0]

    def _find_facets(self, ends: Ends | None) -> None:
        """The columns that tell more of an end or of the relation."""
        sides = dict(zip(("head", "tail"), ends.sides, strict=True)) if ends else {}
        for at in self._spare if self.cells.header else ():
            words = self.words[at]
            if self.shape(at).is_direction:
                self.roles.setdefault("direction", at)
            if "relation" in self.roles and words & naming.RELATION and words & naming.NAME:
                self.roles.setdefault("relation_name", at)
            for end, side in sides.items():
                rest = naming.facet(self.header[at], side) if side in words else None
                if rest and rest <= naming.NAME | naming.KIND:
                    self.roles.setdefault(f"{end}_{'name' if rest <= naming.NAME else 'kind'}", at)

    def _find_truth(self) -> list[int]:
        """Returns the columns that may or may not mark false rows."""
        marks = [at for at in self._spare if self.shape(at).is_truth]
        if self.cells.header is None:
            named = [at for at in marks if sum(map(self._is_used, range(at))) == 3]
        else:
            named = [at for at in self._spare if self.words[at] & (naming.TRUTH | naming.FALSITY)]
            named = [at for at in named if self.shape(at).is_mostly_truth]
            named += [at for at in marks if self.shape(at).labels.str.upper().eq("NOT").all()]
        # With no other column for it, `label` may as well number two relations.
        if not ("relation" in self.roles or self.is_told or len(self._spare) > 3):
            named = [at for at in named if not naming.relation_score(self.header[at])]
        if len(named) == 1:
            self.roles["truth"] = named[0]
        if len(named) == 1 or self.is_trusted:
            return []
        counts = naming.ID | naming.WEIGHT | {"index", "count", "directed"}
        mixed = [at for at in marks if self.shape(at).distinct > 1 and not self.words[at] & counts]
        return named or ([] if self.is_told or self.is_network else mixed)

    def _fill(self) -> None:
        """Columns of unknown name take the roles that are left in order, if just so many are."""
        missing = [role for role in TRIPLE if role not in self.roles and role not in self.given]
        spare = [at for at in self._spare if self._is_used(at)]
        if missing == ["relation"]:
            return self._fill_relation(spare)
        if self.cells.header is None:  # a cell here and there is refused later, with its line
            spare[len(missing) :] = [a for a in spare[len(missing) :] if not self._is_sparse(a)]
        if len(spare) == len(missing) - 1 and "relation" in missing and not self.is_trusted:
            missing.remove("relation")
        guess = dict(zip(missing, spare, strict=False))
        if missing and len(spare) != len(missing):
            if len(spare) > len(missing) == 3:
                guess = likeliest_triple({at: self.shape(at) for at in spare})
            example = (self.roles | guess, "or the like, with weight= for any confidence")
            first = example if len(spare) > len(missing) else ({}, "--columns")
            raise self._refusal(self._listing(), first, ({}, TABLE))
        if len(guess) > 1:
            self._doubt_order(guess)
        self.roles |= guess

    def _fill_relation(self, spare: list[int]) -> None:
        """With no column that could be the relation, the file is an edge list."""
        spare = [at for at in spare if not self.words[at] or not self.words[at] <= naming.ID]
        suiting = [at for at in spare if self._suits_relation(at)]
        if self.is_network:
            suiting = [at for at in suiting if not self.shape(at).is_unique]
        if self.is_network or self.is_told:
            spare = suiting
        if len(spare) == 1 == len(suiting):
            self.roles["relation"] = spare[0]
        elif spare or self.is_trusted:
            others = suiting or [at for at in spare if not self.words[at] & naming.WEIGHT]
            readings = [(self.roles | {"relation": at}, "") for at in others[:2]]
            edge_list = "for an edge list, with weight= for any confidence"
            raise self._refusal(
                f"{self._listing()}, and none is clearly the relation",
                *readings,
                (self.roles | {"relation": None}, edge_list),
            )

    def _doubt_order(self, guess: Roles) -> None:
        """Changes the guess, or refuses it, where names or shapes speak against it."""
        ends = [guess[end] for end in ("head", "tail") if end in guess]
        if len(ends) == 2:
            head, tail = (self.words[at] - naming.NEUTRAL - naming.ID for at in ends)
            if (head and head <= naming.TAILS) or (tail and tail <= naming.HEADS):
                other = guess | {"head": ends[1], "tail": ends[0]}
                raise self._refusal(self._listing(), (other, ""), (guess, ""))
            is_bare = "relation" not in self.roles | guess
            if is_bare and head != tail and all(self.shape(at).is_whole for at in ends):
                raise self._refusal(
                    "has two columns of numbers",
                    (guess, "if they number the same things"),
                    ({}, "--table if they number different ones"),
                )
        if len(guess) < 3 or self.is_trusted:
            return
        usual = [*guess.values()]
        middle, last = (self.words[at] for at in usual[1:])
        is_end = middle & (naming.HEADS | naming.TAILS) or (
            middle & naming.ID and not last & naming.ID
        )
        if is_end and not middle & naming.RELATION:
            rival = {"head": usual[0], "relation": usual[2], "tail": usual[1]}
            marks = {"truth": usual[2]} if self.shape(usual[2]).is_truth else {}
            edges: Reading = {**rival, "relation": None, **marks}
            first = edges, "for an edge list"
            raise self._refusal(self._listing(), first, (rival, ""), (guess, ""), ({}, TABLE))
        self._doubt_shapes(guess)

    def _doubt_shapes(self, guess: Roles) -> None:
        usual = [*guess.values()]
        order, is_sure = rival_order([*map(self.shape, usual)])
        rival = {role: usual[at] for role, at in zip(TRIPLE, order, strict=True)}
        if not is_sure:
            middle = self.shape(rival["relation"])
            readings: list[tuple[Reading, str]] = [(rival, "")] * (not middle.is_measure)
            if middle.is_measure or middle.is_whole:
                readings.append((rival | {"relation": None}, "for an edge list with weights"))
            problem = f"has no known header, and column {usual[1] + 1} is unlike a relation"
            raise self._refusal(problem, *readings, (guess, ""))
        guess |= rival

    def _suits_relation(self, at: int) -> bool:
        own = self.shape(at)
        is_free = own.is_unique and own.distinct > 5
        is_odd = own.is_whole or own.is_measure or own.is_truth or own.is_sparse or is_free
        return not is_odd and not self.words[at] & (naming.WEIGHT | naming.REMARK)

    def _is_used(self, at: int) -> bool:
        return self.shape(at).distinct > 0 or (self.cells.rows[at] != "").any()

    def _is_sparse(self, at: int) -> bool:
        return self.shape(at).is_sparse or len(self.shape(at).filled) == 1 < len(self.cells.rows)

    def _listing(self) -> str:
        if self.cells.header:
            return f"has the columns {', '.join(repr(name) for name in self.header if name)}"
        first = [cell[:40] for cell in self.cells.rows.iloc[0] if cell]
        return f"has no known header, and its first row is {first}"

    def _refusal(self, problem: str, *readings: tuple[Reading, str]) -> UserError:
        """Each reading is some roles, and when to choose it."""
        options = [
            f"{as_option(own, self.header) * bool(own)} {why}".strip() for own, why in readings
        ]
        if self.is_trusted:
            options = ["three columns, or a header that names head, relation and tail once each"]
        return UserError(f"{self.cells.source} {problem}. Give {', or '.join(options)}.")
