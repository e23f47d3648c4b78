"""A variable of a solution along one state, with the others held fixed, for plotting."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from econjax.bellman.evaluation import holder, placing, position_of_age
from econjax.bellman.smoothing import main_axis
from econjax.bellman.solution import Solution
from econjax.display.plots import plot_lines, plot_regions
from econjax.display.tables import as_text, spread, unusable
from econjax.errors import ModelError, listed, suggest
from econjax.model.inputs import Inputs
from econjax.model.node import Node
from econjax.model.plan import Plan
from econjax.model.spaces import Space
from econjax.numerics.grids import Discrete, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot(
    solution: Solution,
    name: str | None,
    x: str | None,
    y: str | None,
    ax: "Axes | None",
    given: Mapping[str, Any],
) -> "Axes":
    """See `Solution.plot`."""
    if reason := unusable(solution):
        raise ModelError(f"`plot` takes one concrete solution, but this one is {reason}.")
    given = {key: numbers(value, f"`{key}`") for key, value in given.items() if value is not None}
    if any(value.ndim > 1 or not value.size for value in given.values()):
        raise ModelError("`plot` takes a number or a flat list of numbers for `age` and for each state.")
    cut = _Section(solution, name or _first_choice(solution.plan), given)
    lists = [key for key, value in given.items() if value.ndim]
    x = x or cut.default_axis([key for key in lists if key not in ("age", y)], y)
    free = [key for key in cut.names if key not in (x, *given)]
    across = y or next((key for key in [*lists, *free] if key != x), None)
    for key in {x, across or x, *given} - {*cut.names, *cut.node.layout.tastes}:
        raise ModelError(f"`{cut.name}` has no state `{key}` to plot over. {suggest(key, cut.names)}")
    if x == y or {*lists} - {x, across}:
        raise ModelError(
            f"A plot runs over two different variables, not {listed([x, y] if x == y else lists)}."
        )
    if across and (y or cut.options is not None):
        return plot_regions(cut.along(x, across, cut.points(across)), x, ax)
    if not across or (across in free and "age" in given):
        return plot_lines(cut.along(x, None, [None]), x, ax)
    levels = cut.points(across)
    if across not in given:  # the last age spends everything, and would dwarf the others
        levels = np.array(spread(levels[:-1] if across == "age" and len(levels) > 5 else levels))
    return plot_lines(cut.along(x, across, levels), x, ax)


def _first_choice(plan: Plan) -> str:
    layouts = plan.layouts.values()
    return [*(n for s in layouts for n in s.intervals), *(n for s in layouts for n in s.choices), "value"][0]


def _space(node: Node | None, name: str) -> tuple[Space | None, int]:
    """The space of a variable that a stage has or inherits, and its column among joint shocks."""
    if node is None or name in node.spaces:
        return node.spaces[name] if node else None, 0
    for names, space in node.layout.shocks.items():
        if name in names:
            return space, names.index(name)
    return _space(node.parent, node.parent.original(node.inherited.get(name, name)) if node.parent else name)


class _Section:
    """One variable, and where its stage can be read. Which stage that is may change with age."""

    def __init__(self, solution: Solution, name: str, given: Mapping[str, Any]):
        self.solution, self.plan, self.name, self.given = solution, solution.plan, name, given
        self.inputs = Inputs(self.plan, solution.parameters)
        self.stages: dict[Any, tuple[int, Node]] = {}
        for age in np.ravel(given["age"]).tolist() if "age" in given else self.plan.ages or [None]:
            position = position_of_age(self.plan, age)
            try:
                self.stages[age] = position, holder(self.plan, name, position)[1]
            except ModelError:
                if "age" in given or (position == self.plan.n_ages - 1 and not self.stages):
                    raise
        self.node = next(iter(self.stages.values()))[1]
        states = (state for _, node in self.stages.values() for state in placing(node, name))
        self.names = list(dict.fromkeys([*["age"] * bool(self.plan.ages), *states]))
        choice = (self.node.layout.finite | self.node.layout.tastes).get(bare := name.rpartition(".")[2])
        self.options = self.points(bare) if choice and isinstance(choice.like, Discrete) else None

    def default_axis(self, lists: list[str], taken: str | None) -> str:
        """The state with the longest list, or else the money, the largest space, or age."""
        if long := [key for key in lists if len(self.given[key]) > 10]:
            return max(long, key=lambda key: len(self.given[key]))
        axis = main_axis(self.plan, self.node.layout)
        money = [] if axis is None else [list(self.node.layout.states)[axis]]
        free = [key for key in placing(self.node, self.name) if key not in self.given]
        by_size = sorted(free, key=lambda key: -len(self.points(key)))
        for key in [*money, *by_size, *lists, "age"]:
            if key != taken and key in self.names and (key not in self.given or self.given[key].ndim):
                return key
        raise ModelError(f"`{self.name}` has no state left to plot over. Leave one out, or use `evaluate`.")

    def points(self, name: str, age: Any = None) -> np.ndarray:
        """The values that the user gave a variable, or else all that it has."""
        if name in self.given or name == "age":
            return np.ravel(self.given.get(name, list(self.stages)))
        for position, node in [self.stages[age]] if age in self.stages else self.stages.values():
            space, column = _space(node, name)
            if space:
                built = self.inputs.at(position).space(space)
                return np.reshape(
                    built.points if hasattr(built, "points") else built.nodes, (space.size, -1)
                )[:, column]
        raise ModelError(
            f"`{name}` has no grid in stage `{self.node.name}`. Give its values, as in `{name}=...`."
        )

    def along(self, x: str, across: str | None, levels: Any) -> xr.DataArray:
        """The variable on `x`, at some `levels` of another state. The rest stay on their middle nodes."""
        fixed = {key: value for key, value in self.given.items() if key not in (x, across)}
        for key in (key for key in self.names if key not in (x, across, *fixed)):
            fixed[key] = (points := self.points(key, np.asarray(fixed.get("age")).item()))[len(points) // 2]
        lines: list[tuple[Any, Any]] = []
        for level in levels:
            at = {key: np.asarray(value).item() for key, value in fixed.items()}
            at |= {across: np.asarray(level).item()} if across else {}
            if x == "age":
                values = [self._read(at | {x: age}) for age in self.stages]
                lines.append((list(self.stages), values))
            elif x in (*placing(self.stages[at.get("age")][1], self.name), *self.node.layout.tastes):
                lines.append((points := self.points(x, at.get("age")), self._read(at | {x: points})))
            else:  # this age's stage has no such state
                lines.append((points := self.points(x), np.full(len(points), self._read(at))))
        if len({len(points) for points, _ in lines}) > 1:
            raise ModelError(
                f"`{x}` has grids of several sizes at these ages. Give its values, as in `{x}=...`."
            )
        dims, (points, values) = (across or "line", "point"), np.moveaxis(np.array(lines, float), 1, 0)
        title = ", ".join(f"{key} = {as_text(value)}" for key, value in fixed.items())
        coords = {x: (dims, points)} | ({across: np.array(levels)} if across else {})
        return xr.DataArray(values, coords, dims, self.name, {"title": title, "options": self.options})

    def _read(self, at: dict[str, Any]) -> np.ndarray:
        """The variable, or for a discrete choice with taste shocks its likeliest value."""
        age = at.get("age")
        node = self.stages[age][1]
        at = {
            key: value for key, value in at.items() if key in (*placing(node, self.name), *node.layout.tastes)
        }
        if self.options is None or not node.layout.tastes:
            return np.asarray(self.solution.evaluate(self.name, age, **at))
        odds = np.asarray(self.solution.probabilities(self.name, age, **at))
        return np.where(np.isnan(odds).any(-1), np.nan, self.options[odds.argmax(-1)])
