"""`aggregate`: weighted sums of many values over many scenarios, without holding what lies between."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from econjax.errors import ModelError, listed, suggest, traced
from econjax.kernels.backends import on_cpu
from econjax.kernels.compiling import compiled, tracing
from econjax.model.freshness import Fingerprint
from econjax.model.graph import in_order, upstream
from econjax.model.rules import named_rules
from econjax.numerics.devices import Devices, as_devices, keep_split, split_over
from econjax.numerics.grids import numbers
from econjax.population.chunks import Chunks


class _Wiring:
    """The functions that the weighted values need, in order. Those that run the same code are equal."""

    def __init__(self, functions: Any, wanted: Iterable[str], given: set[str]):
        rules = named_rules(functions)
        graph = {name: rule.arguments for name, rule in rules.items()}
        if clashes := sorted(given & rules.keys()):
            raise ModelError(
                f"{listed(clashes)} names both a function and a column or parameter. Rename one."
            )
        known, self.needed = given | rules.keys(), upstream(graph, wanted)
        for name in set(wanted) - known:
            raise ModelError(
                f"`weights` names `{name}`, which is not a function or a column. {suggest(name, known)}"
            )
        self.rules = {n: rules[n] for n in in_order(graph, "`aggregate`") if n in rules and n in self.needed}
        for rule in self.rules.values():
            for name in set(rule.arguments) - rule.optional - known:
                raise ModelError(
                    f"`{name}`, which {rule.label} reads, is not a column, a parameter or a function. "
                    f"{suggest(name, known)}"
                )
        self._fingerprint = Fingerprint(r.alias or r.function for r in self.rules.values())
        self._key = (*self.rules, *self._fingerprint.marks)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Wiring) and self._key == other._key

    def values(self, scenario: dict[str, Array], params: dict[str, Array]) -> dict[str, Array]:
        """Every variable in one scenario."""
        known = scenario | params
        for name, rule in self.rules.items():
            if (result := rule({a: known[a] for a in rule.arguments if a in known})) is None:
                raise ModelError(f"The function `{name}` returns nothing. Add a `return`.")
            known[name] = jnp.asarray(result)
        return known


def aggregate(
    functions: Iterable[Any] | Mapping[str, Any],
    scenarios: Any,
    params: Mapping[str, Any] | None = None,
    *,
    weights: Mapping[str, Any],
    probabilities: Any = None,
    devices: Any = None,
    chunk: int | None = None,
) -> Float[Array, "*scenarios totals"]:
    """totals[s] = the sum over names of value(name, s) @ weights[name], for each scenario s.

    >>> def payoff(price, strike):
    ...     return jnp.maximum(price - strike, 0)
    >>> prices, strikes = {"price": [1.0, 4.0]}, {"strike": [2.0, 3.0]}
    >>> aggregate([payoff], prices, strikes, weights={"payoff": [10, 1]}).tolist()
    [0.0, 21.0]

    Args:
        functions: a list or mapping of functions of one scenario, each giving a number or an array. An
            argument is a column, a parameter or another function.
        scenarios: a DataFrame, or a dictionary of arrays whose first axis runs over the scenarios. NumPy
            arrays, memory-mapped ones too, reach the device one chunk at a time.
        params: numbers and arrays that all scenarios share.
        weights: for each value that counts, an array of its shape, followed by any axes over the totals.
        probabilities: a weight for each scenario. With it, the result is summed over the scenarios too.
        devices: a list of devices, or a `Mesh`, to spread the scenarios over.
        chunk: the most scenarios that a device takes at once.
    """
    if not hasattr(scenarios, "keys") or not len(scenarios.keys()):
        raise ModelError('`scenarios` takes a DataFrame or a dictionary of arrays, such as {"rate": rates}.')
    if not isinstance(weights, Mapping) or not weights or not isinstance(params, Mapping | None):
        raise ModelError(
            '`weights` and `params` are dictionaries by name, such as `weights={"bonds": holdings}`.'
        )
    params = params or {}
    if clashes := sorted(params.keys() & set(scenarios.keys())):
        raise ModelError(f"{listed(clashes)} names both a column and a parameter. Rename one.")
    wiring, spread = _Wiring(functions, weights, {*scenarios.keys(), *params}), as_devices(devices)
    names = [name for name in scenarios if name in wiring.needed]
    if not names:
        raise ModelError(f"No weighted value reads a column of `scenarios`, which has {listed(scenarios)}.")
    columns = {name: _array(scenarios[name], name) for name in names}
    odds = None if probabilities is None else _array(probabilities, "probabilities")
    n = _length(columns, odds)
    shared = {name: jnp.asarray(_array(x, name)) for name, x in params.items() if name in wiring.needed}
    factors = {name: jnp.asarray(_array(x, name)) * 1.0 for name, x in weights.items()}
    chunks = Chunks.of(n, chunk, _chunk_size(wiring, columns, shared, factors), spread)
    if chunks.steps > 1 and tracing((columns, odds, shared, factors)):
        columns, odds = jax.tree.map(jnp.asarray, (columns, odds))

    def work(rows: Any) -> tuple[Any, Any]:
        scenarios, weight = jax.tree.map(lambda x: x[rows.clip(max=n - 1)], (columns, odds))
        return _totals(wiring, spread, scenarios, weight, rows < n, shared, factors)

    totals, (total, failures) = chunks.run(work, 0, "aggregating", (columns, odds, shared, factors))
    if not traced(failures) and failures.item():
        raise _not_a_number(wiring, columns, shared, factors, chunks.size, failures.item())
    return total if odds is not None else totals if chunks.padded == n else _trimmed(totals, n)


def _array(x: Any, name: str) -> Any:
    return x if isinstance(x, jax.Array) else numbers(x, f"`{name}`")


def _length(columns: dict[str, Any], odds: Any) -> int:
    shapes = {name: x.shape[:1] for name, x in columns.items()} | (
        {} if odds is None else {"probabilities": odds.shape}
    )
    first = next(iter(shapes.values()))
    if len(set(shapes.values())) > 1 or first in ((), (0,)):
        found = ", ".join(f"`{name}` {shape}" for name, shape in shapes.items())
        raise ModelError(f"Each column needs one entry for each scenario, but their lengths are {found}.")
    return first[0]


def _chunk_size(
    wiring: _Wiring, columns: dict[str, Any], params: dict[str, Array], weights: dict[str, Array]
) -> int:
    """Check the shapes of `weights`, and size chunks to stay near a CPU's cache or keep a GPU busy."""
    one = {
        name: jax.ShapeDtypeStruct(x.shape[1:], jax.dtypes.canonicalize_dtype(x.dtype))
        for name, x in columns.items()
    }
    values = jax.eval_shape(wiring.values, one, params)
    totals = {x.shape[values[name].ndim :] for name, x in weights.items()}
    if len(totals) > 1 or any(
        x.shape[: values[name].ndim] != values[name].shape for name, x in weights.items()
    ):
        found = "; ".join(
            f"`{name}` is {values[name].shape} with weights {x.shape}" for name, x in weights.items()
        )
        raise ModelError(
            f"Weights need their value's shape, followed by the same axes of totals for all: {found}."
        )
    size = sum(x.size for name, x in values.items() if name not in params)
    return max(1, (2**21 if on_cpu() else 2**27) // max(size, 1))


@compiled(0, 1)
def _totals(
    wiring: _Wiring,
    devices: Devices | None,
    scenarios: dict[str, Array],
    odds: Array | None,
    real: Array,
    params: dict[str, Array],
    weights: dict[str, Array],
) -> tuple[Array | None, tuple[Array | None, Array]]:
    def one(scenario: dict[str, Array], params: dict[str, Array], weights: dict[str, Array]) -> Array:
        values = wiring.values(scenario, params)
        return sum(
            jnp.tensordot(values[n], w, values[n].ndim, precision="highest") for n, w in weights.items()
        )  # type: ignore[return-value]

    totals = split_over(devices, jax.vmap(one, (0, None, None)), (scenarios,), (params, weights))
    failures = (real & jnp.isnan(totals).reshape(len(real), -1).any(1)).sum()
    if odds is None:
        return totals, (None, keep_split(devices, failures, None))
    total = jnp.tensordot(jnp.where(real, odds, 0), totals, 1, precision="highest")
    return None, keep_split(devices, (total, failures), None)


@compiled(1)
def _trimmed(totals: Array, n: int) -> Array:
    return totals[:n]


def _not_a_number(
    wiring: _Wiring,
    columns: dict[str, Any],
    params: dict[str, Array],
    weights: dict[str, Array],
    size: int,
    failures: int,
) -> ModelError:
    """The error that names the first value that is not finite, in the first chunk that has one."""
    start = f"The totals are NaN in {failures:,} scenarios"
    columns, params = (
        jax.lax.stop_gradient((columns, params)) if traced(columns, params) else (columns, params)
    )
    values = jax.jit(jax.vmap(wiring.values, (0, None)))
    for first in range(0, len(next(iter(columns.values()))), size):
        found = values({name: x[first : first + size] for name, x in columns.items()}, params)
        for name in (*params, *columns, *wiring.rules):
            bad = np.isnan(found[name]) | (np.isinf(found[name]) & (name in weights))
            if bad.any():
                row, *entry = np.argwhere(bad)[0].tolist()
                return ModelError(
                    f"{start}: `{name}{entry or ''}` is not finite in scenario {first + row}. Correct that "
                    "input, or guard the function with `jnp.where`."
                )
    return ModelError(f"{start}. Check that the `weights` are finite.")
