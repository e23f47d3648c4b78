"""What makes a model the one that was saved: its structure, and what its functions give at fixed points.

Nothing here depends on how the model is solved or how its code is written, so a file still matches its
model after a refactoring or in a later release. The names and the points belong to the file format.
"""

import functools
import json
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import lax
from jaxtyping import Array

from econjax.bellman.labelling import over_ages
from econjax.errors import ModelError
from econjax.model.inputs import Context, Inputs
from econjax.model.node import Move, Node
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan
from econjax.model.scope import Place, Scope


class OtherModel(ModelError):
    """The model given to `load` is not the one that was saved. The message says how they differ."""


def write_identity(plan: Plan, parameters: Parameters) -> xr.Dataset:
    found = _results(plan, parameters)
    return xr.Dataset(
        {"result": (("quantity", "period_of_life", "point"), np.stack(list(found.values())))},
        {"quantity": list(found)},
        {"structure": json.dumps(_structure(plan))},
    )


def check_identity(saved: xr.Dataset, plan: Plan, parameters: Parameters) -> None:
    """Raise `OtherModel` unless `plan` has the saved structure, and its functions give the saved numbers."""
    now = _structure(plan)
    for key, then in json.loads(saved.attrs["structure"]).items():
        if now.get(key) != then:
            raise OtherModel(f"`{key}` is {then} in the file, but {now.get(key)} in this model.")
    before = dict(zip(saved["quantity"].values.tolist(), saved["result"].values, strict=True))
    after, tolerance = _results(plan, parameters), 1e-9 if plan.dtype.itemsize == 8 else 1e-4
    for key in sorted(before | after, key=lambda key: ".points." not in key):
        old, new = np.broadcast_arrays(before.get(key, np.nan), after.get(key, np.nan))
        typical = np.median(np.abs(old[np.isfinite(old)])) if np.isfinite(old).any() else 0
        if not (same := np.isclose(new, old, tolerance, tolerance * typical, equal_nan=True)).all():
            age = f" at age {plan.ages[np.argwhere(~same)[0, 0]]}" if plan.ages else ""
            raise OtherModel(f"`{key}` gives other numbers{age}.")


def _structure(plan: Plan) -> dict[str, Any]:
    structure: dict[str, Any] = {
        "stages": list(plan.layouts),
        "ages": plan.ages and list(plan.ages),
        "interpolation": "smooth" if plan.smooth else "linear",
    }
    for stage, layout in plan.layouts.items():
        sized = {
            name: f"{name}: {type(space.like).__name__} of {space.size}"
            + " with taste shocks" * (name in layout.tastes)
            for name, space in (layout.states | layout.finite | layout.tastes).items()
        }
        structure |= {
            f"{stage}.ages": [age for age in plan.ages or () if age in (layout.stage.ages or [age])],
            f"{stage}.states": [sized[name] for name in layout.states],
            f"{stage}.choices": [sized.get(name, f"{name}: Interval") for name in layout.choices],
            f"{stage}.shocks": sorted(name for names in layout.shocks for name in names),
        }
    return structure


def _results(plan: Plan, parameters: Parameters) -> dict[str, np.ndarray]:
    """Each quantity by age and point."""
    return over_ages(jax.device_get(_probed(plan, parameters)), [len(s.positions) for s in plan.segments])


@functools.partial(jax.jit, static_argnums=0)
def _probed(plan: Plan, parameters: Parameters) -> list[dict[str, Array]]:
    inputs, n = Inputs(plan, parameters), max(8, 256 // plan.n_ages)

    def at_age(nodes: list[Node], position: Array) -> dict[str, Array]:
        def at_point(point: Array) -> dict[str, Array]:
            probe = _Probe(inputs.at(position), (plan.n_ages, n), (position, point))
            return {key: jnp.asarray(x, plan.dtype) for node in nodes for key, x in probe.stage(node)}

        return jax.vmap(at_point)(jnp.arange(n))

    return [
        lax.map(functools.partial(at_age, list(segment.nodes.values())), jnp.array(segment.positions))
        for segment in plan.segments
    ]


def _digest(values: Array) -> Array:
    """One number that moves with any of `values`."""
    return (values * (2 + np.cos(np.arange(len(values))))).sum()


class _Probe:
    """Takes one person through a stage with arbitrary states, choices, draws and expectations."""

    def __init__(self, context: Context, shape: tuple[int, int], where: tuple[Array, Array]):
        self.context, self.shape, self.where = context, shape, where

    def pick(self, name: str, size: int | None = None) -> Array:
        """A position below `size`, or else a share. NumPy has frozen the stream of `RandomState`."""
        shares = np.random.RandomState(zlib.crc32(name.encode())).random_sample(self.shape)
        table = (shares * size).astype(np.int32) if size else shares.astype(self.context.plan.dtype)
        return jnp.asarray(table)[self.where]

    def stage(self, node: Node, place: Place | None = None) -> Iterator[tuple[str, Any]]:
        layout, key = node.layout, node.key
        spaces = layout.states | layout.finite | layout.tastes
        person = Scope(node, self.context, place or Place({}, {}))
        person = person.choosing({name: self.pick(name, space.size) for name, space in spaces.items()})
        person = person.within_bounds(tuple(map(self.pick, layout.intervals)))
        person = person.given({name: 0.5 + self.pick(name) for name in node.looking_ahead})
        yield from ((f"{key}.points.{n}", _digest(self.context.space(s).points)) for n, s in spaces.items())
        yield from ((f"{key}.bounds.{name}", person[name]) for name in layout.intervals)
        yield from ((f"{key}.taste_scale.{name}", person[f":scale:{name}"]) for name in layout.tastes)
        yield f"{key}.feasible", person.feasible()
        yield from ((f"{key}.{name.lstrip(':')}", person[name]) for name in ("reward", ":objective", "value"))
        for draw in node.draws:
            odds = person.odds(draw)
            person = person.drawing(draw, self.pick(draw.names[0], len(odds)))
            yield f"{key}.probabilities.{draw.names[0]}", _digest(odds)
            yield from ((f"{key}.nodes.{name}", person[name]) for name in draw.names)
        yield f"{key}.discount", person[":discount"]
        if any(move.crosses for move in node.moves):
            yield f"{key}.bequest", person.bequest()
        for move in (move for move in node.moves if move.target):
            ends = move.crosses and self.context.last is not None and self.context.last
            yield from (
                (f"{key}.{name}", jnp.where(ends, jnp.nan, x)) for name, x in self._move(person, move)
            )
            if move.child:
                yield from self.stage(move.child, person.handed_to(move.child))

    def _move(self, person: Scope, move: Move) -> Iterator[tuple[str, Any]]:
        assert move.target is not None
        takes = (person.takes(other) for other in person.node.moves if other.target is move.target)
        yield f"then.{move.target.name}", sum(takes)
        if move.crosses:
            yield "survival", person.survival()
        yield from ((f"next.{name}", at.value) for name, at in person.landing(move).items())
        for name, chain in move.mixed.items():
            yield f"transition.{name}", _digest(self.context.space(chain).transition[person.position(name)])
