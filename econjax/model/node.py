"""A stage wired to the stages that follow it, for a run of ages that share one structure."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from econjax.errors import ModelError, suggest
from econjax.model.graph import in_order, upstream
from econjax.model.layout import Layout
from econjax.model.model import Model, branches
from econjax.model.powers import with_own_powers
from econjax.model.rules import Rule, as_rule
from econjax.model.spaces import Space
from econjax.numerics.processes import Markov


class Draw(NamedTuple):
    """Something random after the choice: a shock, a lottery, or a Markov move that a function reads."""

    kind: str
    names: tuple[str, ...]
    space: Space | None
    """Its nodes. None if the rule `:odds:<name>` builds the whole shock."""
    chain: Space | None = None

    @property
    def independent(self) -> bool:
        """Whether it is a shock that is the same for everyone."""
        return self.kind == "shock" and self.space is not None


@dataclass(eq=False)
class Move:
    """One way out of a stage."""

    key: str
    when: Any
    """The value of the branching variable that takes it."""
    crosses: bool
    """Whether it starts the next age."""
    target: Layout | None
    """None after the last age, or if the stage does not exist when the move would reach it."""
    closed: bool = False
    """Whether the move is impossible, because its stage does not exist."""
    child: "Node | None" = None
    """The following stage, if it has no table and is solved where this one lands."""
    sources: dict[str, str] = field(default_factory=dict)
    """For each following state, the variable here that gives its value."""
    indexed: dict[str, str] = field(default_factory=dict)
    """For following states that land on a node, the variable whose position they share."""
    mixed: dict[str, Space] = field(default_factory=dict)
    """The Markov states, and their chains, whose expectation is taken on the table."""


class Node:
    """The graph of one stage's variables, including those that look ahead."""

    def __init__(
        self,
        model: Model,
        layout: Layout,
        now: Mapping[str, Layout],
        later: Mapping[str, Layout] | None,
        tabulated: set[str],
        parent: "Node | None" = None,
    ):
        self.model, self.layout, self.name, self.parent, self.now = model, layout, layout.name, parent, now
        self.key: str = f"{parent.key}/{layout.name}" if parent else layout.name
        self.inherited: dict[str, str] = {}
        self.spaces: dict[str, Space] = {}
        if parent:
            self.inherited = {name: name for name in parent.primitives}
            self.inherited |= {name: f"next_{name}" for name in parent.layout.stage.next}
            self.spaces = {n: parent.spaces[s] for n, s in self.inherited.items() if s in parent.spaces}
        self.spaces |= layout.states | layout.finite | layout.tastes
        self.primitives: list[str] = list(dict.fromkeys([*self.inherited, *layout.stage.variables]))
        written = {**dict(model.functions), **layout.stage.functions}
        self.functions: dict[str, Rule] = {n: rule for n, rule in written.items() if n not in self.primitives}
        self.rules = dict(self.functions)
        self.rules |= {key: rule for key, rule in layout.rules.items() if rule.alias != key}
        self.rules[":survival"] = model.survival
        self.selector, targets = branches(layout.stage)
        self.moves = [self._move(when, name, now, later) for when, name in targets.items()]
        self.draws = [Draw("shock", names, space) for names, space in layout.shocks.items()]
        self._wire_laws()
        for move in self.moves:
            if move.target and move.target.name not in tabulated:
                move.child = Node(model, move.target, now, later, tabulated, self)
        self.graph = self._graph()
        self.order = in_order(self.graph, f"stage `{self.name}`")
        felt = self._preferences()
        sloped = self.downstream({*layout.intervals, *(n for n, s in layout.states.items() if s.continuous)})
        for name in felt | (sloped & self.rules.keys()):
            self.rules[name] = with_own_powers(self.rules[name], exact=name not in felt)
        self.bequest = with_own_powers(self.model.bequest, exact=False)

    def _move(
        self, when: Any, name: str | None, now: Mapping[str, Layout], later: Mapping[str, Layout] | None
    ) -> Move:
        target, crosses = destination(self.model, self.name, name, now, later)
        closed = target is None and not (crosses and later is None)
        if closed and self.selector is None:
            raise ModelError(f"Stage `{self.name}` moves to `{name}` at an age when `{name}` does not exist.")
        return Move(f"{self.key}>{when}", when, crosses, target, closed)

    def _wire_laws(self) -> None:
        """Give every following state its source, and decide how each Markov state moves."""
        chains: dict[str, Space] = {}
        for move in self.moves:
            for name, space in self._following_states(move).items():
                law = self.rules.get(f"next_{name}")
                if f":odds:next_{name}" in self.rules:
                    self._add_draw(Draw("lottery", (f"next_{name}",), space))
                elif f"next_{name}" not in self.primitives and (law is None or law.alias == name):
                    if name not in self.primitives and name not in self.rules:
                        raise ModelError(
                            f"Stage `{self.name}` does not say how `{name}` moves. Add it to `next`, as in "
                            f'`next={{"{name}": ...}}`. {suggest(name, self.layout.stage.next)}'
                        )
                    self.rules[f"next_{name}"] = as_rule(name, f"`{name}`, carried over")
                    if move.crosses and (chain := self._chain(name, space)):
                        chains[name] = move.mixed[name] = chain
                move.sources[name] = f"next_{name}"
        for name, space in self.spaces.items():
            if not {f"next_{name}", f":odds:next_{name}"} & {*self.rules, *self.primitives, *self.spaces}:
                self.rules[f"next_{name}"] = as_rule(name, f"`{name}`, carried over")
                if isinstance(space.like, Markov) and any(move.crosses for move in self.moves):
                    chains[name] = space
        read = {a for key, rule in self.rules.items() for a in rule.arguments} | {self.selector}
        read |= {f"next_{name}" for name in self.bequest_reads} | self.bequest_reads
        for name, chain in chains.items():
            if drawn := f"next_{name}" in read:
                del self.rules[f"next_{name}"]
                nodes = next(
                    (m.target.states[name] for m in self.moves if m.target and name in m.mixed), chain
                )
                self._add_draw(Draw("markov", (f"next_{name}",), nodes, chain))
            for move in self.moves:
                if drawn:
                    move.mixed.pop(name, None)
                if name in move.sources and (not drawn or not move.crosses):
                    move.sources[name] = name
        self.draws.sort(key=lambda draw: draw.kind == "lottery")
        for move in self.moves:
            for name, space in move.target.states.items() if move.target else ():
                if origin := self._origin(name, move, space):
                    move.indexed[name] = origin

    def _following_states(self, move: Move) -> dict[str, Space]:
        if move.target or move.closed:
            return move.target.states if move.target else {}
        # After the last age only the bequest looks at the next states.
        given = {*self.layout.stage.next, *self.primitives, *self.rules}
        every = {n: space for layout in self.now.values() for n, space in layout.states.items()}
        own = {name: space for name, space in self.spaces.items() if name in every}
        return {name: space for name, space in (every | own).items() if name in given}

    def _chain(self, name: str, following: Space) -> Space | None:
        own = self.spaces.get(name)
        chain = next((s for s in (own, following) if s and isinstance(s.like, Markov)), None)
        if chain and (own is None or own.continuous or following.continuous or own.size != following.size):
            raise ModelError(
                f"The Markov state `{name}` moves on leaving stage `{self.name}`, so it must be a state "
                "there and in the following stage, with the same number of nodes in both."
            )
        return chain

    def _add_draw(self, draw: Draw) -> None:
        assert draw.space is not None
        if draw.space.continuous:
            raise ModelError(f"A `Lottery` moves a `Discrete` state, but `{draw.names[0][5:]}` is on a grid.")
        if draw.names[0] not in self.spaces:
            self.draws.append(draw)
            self.spaces[draw.names[0]] = draw.space

    def _origin(self, state: str, move: Move, space: Space) -> str | None:
        name = self.original(move.sources[state])
        own = self.spaces.get(name)
        if own is None:
            return None
        if state in move.mixed or (
            own is space and (name not in self.primitives or not (move.crosses and own.positions))
        ):
            return name
        same_chain = name == state and isinstance(space.like, Markov) and isinstance(own.like, Markov)
        return name if same_chain and own.size == space.size else None

    def original(self, name: str) -> str:
        """The variable of which `name` is only another name."""
        for _ in self.rules:
            name = (self.rules[name].alias or name) if name in self.rules else name
        return name

    @functools.cached_property
    def next_states(self) -> set[str]:
        """The names that mean next period's states inside the bequest."""
        return {name for move in self.moves if move.crosses for name in move.sources}

    @functools.cached_property
    def decided(self) -> set[str]:
        """The stage's results of its choices, such as savings. A bequest sees them as they were chosen."""
        graph = {name: rule.arguments for name, rule in self.rules.items()}
        choices = {name for stage in self.model.stages for name in stage.choices} - self.next_states
        needed = upstream(graph, self.layout.rules) & self.functions.keys() - self.next_states
        return {name for name in needed if upstream(graph, [name]) & choices & {*self.primitives}}

    @functools.cached_property
    def bequest_reads(self) -> set[str]:
        """The variables and parameters behind the bequest, by the names that it uses."""
        if not any(move.crosses for move in self.moves):
            return set()
        functions = {n: rule.arguments for n, rule in self.functions.items()}
        return upstream(functions, self.model.bequest.arguments, self.next_states | self.decided)

    def _graph(self) -> dict[str, tuple[str, ...]]:
        graph = {name: rule.arguments for name, rule in self.rules.items()}
        for draw in self.draws:
            for name in draw.names:
                odds = f":odds:{draw.names[0]}"
                graph[name] = (name[5:],) if draw.kind == "markov" else (odds,) if odds in graph else ()
        for name in self.layout.intervals:
            graph[name] = (f":lo:{name}", f":hi:{name}")
        ahead = [name for draw in self.draws for name in draw.names] + [self.selector] * bool(self.selector)
        for move in self.moves:
            if move.child:
                ahead += [source for name, source in move.child.inherited.items() if name in move.child.used]
            elif move.target:
                ahead += [*move.sources.values(), *[":survival"] * move.crosses]
        graph[":ahead"] = tuple(map(str, ahead))
        # The bequest evaluates the other functions afresh, so only the leaves behind it count here.
        left = (f"next_{n}" if n in self.next_states else n for n in self.bequest_reads)
        graph[":bequest"] = tuple(
            n for n in left if n.startswith("next_") or n not in self.rules.keys() - self.decided
        )
        graph["continuation"] = (":ahead", ":discount", ":bequest")
        return graph | {f"expected_{name}": (":ahead",) for name in self.expectable}

    @functools.cached_property
    def expectable(self) -> set[str]:
        """The variables whose expectation some rule here takes."""
        wanted = {a[9:] for rule in self.rules.values() for a in rule.arguments if a.startswith("expected_")}
        known = {"value", "reward", "continuation", *dict(self.model.functions)}
        known |= {name for stage in self.model.stages for name in (*stage.variables, *stage.functions)}
        return {name for name in wanted & known if f"expected_{name}" not in self.rules}

    @property
    def decisive(self) -> list[str]:
        """The rules that deciding and valuing need."""
        scales = [f":scale:{name}" for name in self.layout.tastes]
        return [":objective", "value", *self.layout.conditions, *self.layout.intervals, *scales]

    @functools.cached_property
    def used(self) -> set[str]:
        """Everything that solving this stage reads."""
        return upstream(self.graph, [*self.decisive, *(self.parent.expectable if self.parent else ())])

    @functools.cached_property
    def random(self) -> set[str]:
        """The variables that are not known until the draws are made."""
        return self.downstream({name for draw in self.draws for name in draw.names}, self.looking_ahead)

    @functools.cached_property
    def personal(self) -> set[str]:
        """The variables that can differ between people who draw the same shocks."""
        common = {name for draw in self.draws if draw.independent for name in draw.names}
        return self.downstream({*self.primitives, *self.spaces, *self.looking_ahead} - common)

    @property
    def looking_ahead(self) -> set[str]:
        return {"continuation", *(f"expected_{name}" for name in self.expectable)}

    @functools.cached_property
    def reward_looks_ahead(self) -> bool:
        return bool(upstream(self.graph, ["reward"]) & self.looking_ahead)

    def downstream(self, names: set[str], cut: set[str] | frozenset[str] = frozenset()) -> set[str]:
        """`names` and all that depends on them, other than through those in `cut`."""
        found = set(names)
        for name in self.order:
            if name not in cut and found.intersection(self.graph.get(name, ())):
                found.add(name)
        return found

    def _preferences(self) -> set[str]:
        """The rules that only value outcomes. In limits and laws of motion, even rounding can matter."""
        felt = upstream(self.graph, [":objective", "value", ":discount"], self.looking_ahead)
        exact = upstream(self.graph, [":ahead", *self.layout.conditions, *self.layout.intervals])
        return (felt - exact) & self.rules.keys()

    def family(self) -> Iterator["Node"]:
        """This node and the stages without tables that it leads to."""
        yield self
        for move in self.moves:
            if move.child:
                yield from move.child.family()

    @functools.cached_property
    def outcomes(self) -> int:
        """How many following values one evaluation of the objective reads."""
        draws = math.prod(draw.space.size if draw.space else 1 for draw in self.draws)
        return draws * sum(m.child.outcomes * m.child.alternatives if m.child else 1 for m in self.moves)

    @property
    def alternatives(self) -> int:
        """The number of combinations of the choices that come from grids and sets."""
        return math.prod(space.size for space in (self.layout.finite | self.layout.tastes).values())


def destination(
    model: Model, origin: str, name: str | None, now: Mapping[str, Layout], later: Mapping[str, Layout] | None
) -> tuple[Layout | None, bool]:
    """Where a move from `origin` to `name` (None for the default) leads, and whether a new age starts."""
    rank = {stage.name: k for k, stage in enumerate(model.stages)}
    if name is None:
        following = [layout for n, layout in now.items() if rank[n] > rank[origin]]
        return (following[0], False) if following else (next(iter((later or {}).values()), None), True)
    crosses = rank[name] <= rank[origin]
    return ((later or {}) if crosses else now).get(name), crosses
