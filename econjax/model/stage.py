"""One Bellman equation, as the user writes it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from econjax.errors import ModelError
from econjax.model.rules import named_rules
from econjax.numerics.grids import Formula
from econjax.numerics.processes import Lottery

RESERVED = ("age", "reward", "continuation", "value")


@dataclass(frozen=True, eq=False)
class Stage:
    """value(s) = max over feasible c of reward(s, c) + E[discount * following value(next(s, c, e))].

    Args:
        states: name -> `Grid`, `Discrete` or `Markov`. A stage with none is solved exactly where its
            predecessor lands, and reads that stage's variables.
        choices: name -> `Grid`, `Discrete` or `Interval`.
        shocks: name -> `Shock`, drawn after the choice. A tuple of names takes joint nodes.
        reward: the payoff now.
        feasible: a condition on the choices, or a list of them.
        discount: the factor on the following value. It may read the shocks.
        next: each state of the following stage -> its law of motion, or a `Lottery`. A variable of the
            same name carries over by default.
        functions: named functions for this stage alone, which take the place of the model's.
        method: `Exhaustive()`, `Monotone(...)`, `EGM()` or your own. By default EGM is used where the
            functions show its structure, and otherwise a search that assumes nothing.
        name: how `then` and results refer to the stage.
        then: the following stage, or a branch such as `{"adjust": {0: "keep", 1: "buy"}}`. By default
            it is the next stage listed, and after the last the first.
        ages: the ages at which the stage exists.
        objective: what is maximised. It may read `reward`, `continuation` and `expected_<name>`.
        value: what is handed back. Both default to `reward + continuation`.

    A space may be a function of parameters and `age` that returns one.
    """

    states: Mapping[str, Any] = field(default_factory=dict)
    choices: Mapping[str, Any] = field(default_factory=dict)
    shocks: Mapping[Any, Any] = field(default_factory=dict)
    _: KW_ONLY
    reward: Formula = 0.0
    feasible: Formula | Sequence[Formula] = ()
    discount: Formula = 1.0
    next: Mapping[str, Formula | Lottery] = field(default_factory=dict)
    functions: Any = ()
    method: Any = None
    name: str | None = None
    then: str | Mapping[str, Mapping[Any, str]] | None = None
    ages: Collection[int] | None = None
    objective: Formula | None = None
    value: Formula | None = None

    def __post_init__(self) -> None:
        for part in ("states", "choices", "shocks", "next"):
            given = getattr(self, part)
            if not isinstance(given, Mapping | None):
                raise ModelError(f'`{part}` must be a dictionary by name, such as {{"assets": ...}}.')
            object.__setattr__(self, part, dict(given or {}))
        object.__setattr__(self, "functions", named_rules(self.functions))
        conditions = self.feasible if isinstance(self.feasible, list | tuple) else [self.feasible]
        object.__setattr__(self, "feasible", tuple(c for c in conditions if c is not None and c is not True))
        if self.ages is not None:
            object.__setattr__(self, "ages", whole_ages(self.ages, "a stage"))
        if isinstance(self.then, Mapping) and not (
            len(self.then) == 1 and isinstance(next(iter(self.then.values())), Mapping)
        ):
            raise ModelError('A branch names one variable: `then={"adjust": {0: "keep", 1: "buy"}}`.')
        names = self.variables
        for name in names:
            if not isinstance(name, str) or not name.isidentifier():
                raise ModelError(f"{name!r} cannot be a function's argument, so it cannot name a variable.")
            if name in RESERVED:
                raise ModelError(f"`{name}` has a meaning of its own in every stage. Rename the variable.")
            if names.count(name) > 1:
                raise ModelError(
                    f"`{name}` is used twice among a stage's states, choices and shocks. Rename one."
                )

    @property
    def variables(self) -> list[str]:
        """The names of the states, choices and shocks."""
        return [*self.states, *self.choices, *(name for key in self.shocks for name in shock_names(key))]


def shock_names(key: str | tuple[str, ...]) -> tuple[str, ...]:
    """The names under one key of `shocks`."""
    return key if isinstance(key, tuple) else (key,)


def whole_ages(ages: Any, owner: str) -> tuple[int, ...]:
    """`ages` as a tuple of increasing integers."""
    labels = list(ages) if isinstance(ages, Iterable) else []
    try:
        whole = tuple(int(age) for age in labels)
    except (TypeError, ValueError):
        whole = ()
    if not whole or list(whole) != labels or list(whole) != sorted(set(whole)):
        raise ModelError(
            f"The ages of {owner} must be increasing whole numbers, such as `range(25, 91)`, not {ages!r}."
        )
    return whole
