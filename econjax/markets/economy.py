"""An economy: households, and the equations of firms, government and markets."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx

from econjax.errors import ModelError, listed
from econjax.model.model import Memo, Model
from econjax.model.rules import Rule, as_rule, named_rules
from econjax.numerics.grids import Formula, count
from econjax.population.queries import Variable, as_query
from econjax.population.strays import DEFAULT_LIMIT

Functions = Iterable[Any] | Mapping[str, Any]


class Households(eqx.Module):
    """A population that lives by one model. The model reads the economy's variables as parameters, by name.

    Args:
        model: the household's problem.
        aggregates: name -> a variable of the model, or a function of its variables. The economy gets the
            total per person alive. People who pass through no stage with that variable count as zero.
        initial: where people are born, as in `distribution`, or a function wired by name that returns it.
        growth: for a model with ages, the net growth of the newborn cohort from one date to the next.
        inputs: a parameter of the model -> the name, number or function that stands for it in the economy.
        refine: as in `distribution`. The model is solved on its own grids, and people live on finer ones.
        max_off_grid: the share of the living who may leave a grid at one age.
    """

    model: Model = eqx.field(static=True)
    aggregates: tuple[tuple[str, Variable], ...] = eqx.field(static=True)
    initial: Rule = eqx.field(static=True)
    growth: Rule = eqx.field(static=True)
    inputs: tuple[tuple[str, Rule], ...] = eqx.field(static=True)
    refine: int = eqx.field(static=True)
    max_off_grid: float = eqx.field(static=True)

    def __init__(
        self,
        model: Model,
        aggregates: Mapping[str, Variable],
        *,
        initial: Any = None,
        growth: Formula = 0.0,
        inputs: Mapping[str, Formula] | None = None,
        refine: int = 1,
        max_off_grid: float = DEFAULT_LIMIT,
    ):
        if not isinstance(model, Model):
            raise ModelError(f"`Households` takes an `ej.Model` first, not a {type(model).__name__}.")
        if not isinstance(aggregates, Mapping) or not aggregates:
            raise ModelError('`aggregates` must be a dictionary such as {"capital_supply": "savings"}.')
        for variable in aggregates.values():
            as_query(variable)
        self.model, self.aggregates, self.max_off_grid = model, tuple(aggregates.items()), max_off_grid
        self.initial = as_rule(initial if callable(initial) else lambda: initial, "`initial`")
        self.growth, self.refine = as_rule(growth, "`growth`"), count(refine, "`refine`")
        self.inputs = tuple((n, as_rule(given, f"the input `{n}`")) for n, given in (inputs or {}).items())
        if not model.ages and self.growth.constant != 0:
            raise ModelError("`growth` needs a model with `ages`. Without them, newborns replace the dead.")


class Economy(eqx.Module):
    """Households and equations, wired by name. An equilibrium sets the unknowns so that conditions are zero.

    An argument is an unknown, an aggregate, another function or a parameter, at the current date.
    `previous_<name>` and `next_<name>` are one date back and ahead, and the prefixes can be repeated.

    Args:
        households: one `Households`, or a dictionary that names several.
        functions: named functions of the economy's variables, each for one date: a list, or a mapping.
        unknowns: name -> a guess, a bracket `(lo, hi)`, or `(lo, guess, hi)`. Each may be a function of
            parameters. A bracket holds the stationary value, and a transition may leave it.
        conditions: named functions that are zero in equilibrium, one for each unknown.
        checks: named functions that should be zero too but are not imposed, such as the market that
            Walras's law leaves out. Results report them beside the conditions.
    """

    households: tuple[tuple[str, Households], ...] = eqx.field(static=True)
    functions: tuple[tuple[str, Rule], ...] = eqx.field(static=True)
    unknowns: tuple[tuple[str, tuple[Rule, ...]], ...] = eqx.field(static=True)
    conditions: tuple[tuple[str, Rule], ...] = eqx.field(static=True)
    checks: tuple[tuple[str, Rule], ...] = eqx.field(static=True)
    memo: Memo = eqx.field(static=True, repr=False)

    def __init__(
        self,
        households: Households | Mapping[str, Households] | None = None,
        *,
        functions: Functions = (),
        unknowns: Mapping[str, Any],
        conditions: Functions,
        checks: Functions = (),
    ):
        groups = {"households": households} if isinstance(households, Households) else households or {}
        if not isinstance(groups, Mapping) or not all(isinstance(g, Households) for g in groups.values()):
            raise ModelError(
                "`Economy` takes `ej.Households(model, aggregates)` first, or a dictionary of them."
            )
        if not isinstance(unknowns, Mapping) or not unknowns:
            raise ModelError('`unknowns` must be a dictionary such as {"r": (0.0, 0.04), "transfer": 0.1}.')
        self.households = tuple(groups.items())
        self.functions = tuple(named_rules(functions).items())
        self.unknowns = tuple((name, _range(name, given)) for name, given in unknowns.items())
        self.conditions = tuple(named_rules(conditions).items())
        self.checks = tuple(named_rules(checks).items())
        self.memo = Memo()
        require_square(list(unknowns), "unknown", list(dict(self.conditions)), "condition")
        names = self.variables
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise ModelError(
                f"{listed(twice)} is defined twice among the unknowns, aggregates, functions and conditions. "
                "Rename one."
            )

    @property
    def variables(self) -> list[str]:
        """The names of the unknowns, aggregates, functions, conditions and checks."""
        aggregates = (pair for _, group in self.households for pair in group.aggregates)
        return [
            name for name, _ in (*self.unknowns, *aggregates, *self.functions, *self.conditions, *self.checks)
        ]


def _range(name: str, given: Any) -> tuple[Rule, ...]:
    parts = given if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(parts) <= 3:
        raise ModelError(
            f"The unknown `{name}` takes a guess, `(lo, hi)` or `(lo, guess, hi)`, not {given!r}."
        )
    return tuple(as_rule(part, f"the range of `{name}`") for part in parts)


def require_square(unknowns: list[str], kind: str, equations: list[str], equation_kind: str) -> None:
    """Refuse a system whose unknowns and equations differ in number."""

    def counted(names: list[str], noun: str) -> str:
        return f"{len(names)} {noun}{'s' * (len(names) != 1)}" + (f" ({listed(names)})" if names else "")

    if len(unknowns) != len(equations):
        hint = " A market that Walras's law clears goes in `checks`." * (
            kind == "unknown" and len(equations) > len(unknowns)
        )
        raise ModelError(
            f"The economy has {counted(unknowns, kind)} but {counted(equations, equation_kind)}. "
            f"Give one {equation_kind} for each {kind}.{hint}"
        )
