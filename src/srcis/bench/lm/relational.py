"""The relational benchmark: paragraphs of facts, each one edge short of a cycle."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, islice
from pathlib import Path
from random import Random

from srcis.bench.lm.cycles import Edge, Graph, Pattern, edge_of
from srcis.bench.lm.items import Instance, Question
from srcis.data.tables import by_key, read_rows
from srcis.data.texts import Text
from srcis.errors import DataError

_PATTERNS, _COMMON, _ENTAILED_SHARE = 51, 25, 0.6
_ENTAILED_ABOVE, _OPEN_BELOW = 0.9, 0.6
_RIVALS = 3
# A model uses its first token as a place to park attention, so no fact starts there.
_OPENING = "Facts:"
_VERB = re.compile(r"(?:has|is|was|shares|connects|contains|applies)\b|(?:follows|replaces|depicts)$")
_PREPOSITION = re.compile(r"^located\b|\b(?:of|by|in|with|to|for|at|on|from|after)$")

_Cycle = tuple[list[Edge], list[Edge], Edge, bool]
"""The known edges, a distractor if there is one, the held-out edge, and whether that is entailed."""


class Relational:
    """From a table with the columns `subject`, `relation` and `object`."""

    columns = ("subject", "relation", "object")
    usual_size = 1245

    def __init__(self, file: Path) -> None:
        rows = (by_key(row) for _, row in read_rows(file, self.columns))
        self._file = file
        self._graph = Graph(Edge(*(" ".join(str(row[name]).split()) for name in self.columns)) for row in rows)
        self._triangles = self._graph.triangles()

    def stream(self, size: int, seed: int) -> list[Instance]:
        """`size` instances, or as many as the file has. The seed draws the patterns, their instances and the order."""
        random = Random(seed)
        cycles = self._drawn(size, random)
        if len(cycles) < 2:
            raise DataError(f"{self._file} has too few cycles. Give triples in which three entities are all linked.")
        random.shuffle(cycles)

        objects = defaultdict(set)
        for known, _, held_out, _ in cycles:
            for edge in (*known, held_out):
                objects[edge.relation].add(edge.object)
        hidden = {held_out.ends for _, _, held_out, _ in cycles}
        everything = set().union(*objects.values())

        def question(edge: Edge, known: bool, entailed: bool = False) -> Question:
            true = {edge.subject, *(f.object for f in self._graph.facts[edge.subject] if f.relation == edge.relation)}
            rivals: list[str] = []
            # Of the same kind and as familiar, as far as there are enough.
            for pool in (objects[edge.relation], self._graph.objects[edge.relation], everything):
                options = sorted(pool - true - set(rivals)) if len(rivals) < _RIVALS else []
                rivals += random.sample(options, min(len(options), _RIVALS - len(rivals)))
            return Question(f"{_OPENING} {_lead(edge)}", (edge.object, *rivals), known, entailed)

        return [
            Instance(
                self._paragraph(random.sample([*known, *extra], len(known) + len(extra)), hidden),
                [*(question(edge, True) for edge in known), question(held_out, False, entailed)],
            )
            for known, extra, held_out, entailed in cycles
        ]

    def _drawn(self, size: int, random: Random) -> list[_Cycle]:
        """A file with few patterns gives more instances of each."""
        patterns = sorted(self._triangles)
        random.shuffle(patterns)
        patterns.sort(key=lambda pattern: len(self._triangles[pattern]) < _COMMON)  # Rare ones are the last resort.
        wanted = {True: round(size * _ENTAILED_SHARE), False: size - round(size * _ENTAILED_SHARE)}
        cycles: list[_Cycle] = []
        draw, each = _Draw(self._graph), math.ceil(size / _PATTERNS)
        supplies = {pattern: self._cycles(pattern, draw, random) for pattern in patterns}
        for _ in range(2):  # What one kind falls short of, the other makes up.
            queue = deque(patterns)
            while queue and len(cycles) < size:
                pattern = queue.popleft()
                support = self._graph.support(pattern, len(self._triangles[pattern]))
                entailed = support >= _ENTAILED_ABOVE
                most = min(each, wanted[entailed], size - len(cycles)) * (entailed or support <= _OPEN_BELOW)
                if taken := list(islice(supplies[pattern], most)):
                    cycles += [(*cycle, entailed) for cycle in taken]
                    wanted[entailed] -= len(taken)
                    queue.append(pattern)
            wanted = {True: size, False: size}
        return cycles

    def _cycles(self, pattern: Pattern, draw: _Draw, random: Random) -> Iterator[tuple[list[Edge], list[Edge], Edge]]:
        """The known edges, a distractor if there is one, and the held-out edge."""
        triangles = self._triangles[pattern]
        for held_out, middle in random.sample(triangles, len(triangles)):
            known = [edge_of(held_out.subject, pattern.first, middle), edge_of(middle, pattern.second, held_out.object)]
            names = (held_out.subject, middle, held_out.object)
            if any(a in b or b in a for a, b in combinations(map(str.casefold, names), 2)):
                continue  # The name would give the answer away.
            if draw.take(known, held_out):
                facts = [fact for name in names for fact in self._graph.facts[name] if fact.object not in names]
                extra = next((fact for fact in random.sample(facts, len(facts)) if draw.take([fact])), None)
                yield known, [extra] if extra else [], held_out

    def _paragraph(self, edges: list[Edge], hidden: set[frozenset[str]]) -> Text:
        whole, spans = _OPENING, []
        for edge in edges:
            start = len(whole) + 1
            whole += f" {_lead(edge)} {edge.object}"
            for name, at in ((edge.subject, start), (edge.object, len(whole) - len(edge.object))):
                spans.append([at, at + len(name), self._graph.role(name, hidden), name])
            whole += "."
        return Text(whole.removeprefix(_OPENING), _OPENING, entities=spans)


@dataclass
class _Draw:
    """What a stream has used so far."""

    graph: Graph
    taught: set[frozenset[str]] = field(default_factory=set)
    held_out: set[frozenset[str]] = field(default_factory=set)
    asked: set[tuple[str, str]] = field(default_factory=set)

    def take(self, edges: list[Edge], *held_out: Edge) -> bool:
        """No text may link the ends of a held-out edge, by any relation, and no question may come twice."""
        questions = [edge[:2] for edge in (*edges, *held_out)]
        taught, hidden = set().union(*map(self.graph.mentioned, edges)), {edge.ends for edge in held_out}
        leaks = taught & self.held_out or hidden & self.taught or hidden & taught
        if leaks or len(set(questions) - self.asked) < len(questions):
            return False
        self.taught |= taught
        self.held_out |= hidden
        self.asked |= set(questions)
        return True


def _lead(edge: Edge) -> str:
    """An English sentence, up to the object."""
    if _VERB.match(edge.relation):
        return f"{edge.subject} {edge.relation}"
    if _PREPOSITION.search(edge.relation):
        return f"{edge.subject} is {edge.relation}"
    return f"{edge.subject}'s {edge.relation} is"
