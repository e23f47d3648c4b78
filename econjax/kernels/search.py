"""The maximum of a scalar objective over a grid of choices, at every state.

`objective(state_index, choice_index)` takes two tuples of int32 scalars and gives a float, which is
-inf where the choice is infeasible. Nothing here has a derivative.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_all
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from econjax.errors import ModelError
from econjax.kernels import lanes, monotone, rewrites, tiles
from econjax.kernels.backends import Backend, Pallas, on_cpu, resolve
from econjax.kernels.graph import Program
from econjax.kernels.indices import Shape
from econjax.kernels.tracing import Objective, trace


def search(
    objective: Objective, shape: Shape, choices: Shape, *, backend: Backend | None = None
) -> tuple[Float[Array, "*shape"], Int[Array, "*shape"]]:
    """The best value at every state, and the row-major flat index of the first choice that gives it.

    The index is -1 where no value is above -inf. The value is NaN where any choice's is.

    >>> search(lambda s, c: -abs(c[0] - 2.0 * s[0]), (3,), (4,))[1].tolist()
    [0, 2, 3]
    """
    if math.prod(choices) > jnp.iinfo(jnp.int32).max:
        raise ModelError(f"Choice grids of sizes {choices} have more than 2**31 combinations. Shrink them.")
    program = trace(objective, shape, choices)
    if not math.prod(shape):
        return tiles.nothing(program.devices, program.root.dtype, shape)
    backend, _ = resolve(backend, lanes.obstacle(program))
    return lanes.maximise(program, backend.interpret) if isinstance(backend, Pallas) else _on_tiles(program)


def _on_tiles(program: Program) -> tiles.Best:
    """The XLA back end's search, with the kernel's quick powers where the parameters allow them."""
    if not on_cpu() or not (found := rewrites.with_quick_powers(program.root, program.devices)):
        return tiles.maximise(program)
    quick = dataclasses.replace(program, root=found[0])
    # The members of a batch take one branch together, or each would take both.
    return lax.cond(unvmap_all(found[1]), lambda: tiles.maximise(quick), lambda: tiles.maximise(program))


def monotone_search(
    objective: Objective,
    shape: Shape,
    choices: Shape,
    state_axis: int,
    choice_axis: int,
    *,
    backend: Backend | None = None,
) -> tuple[Float[Array, "*shape"], Int[Array, "*shape"], Bool[Array, "*shape"]]:
    """`search`, if the best index on `choice_axis` never falls along `state_axis`, whatever the rest.

    A sample of states is searched in full. The third result marks those at which the assumption costs
    more than rounding. Outside the sample, a NaN is seen only among the choices that are tried.
    """
    exhaustive = functools.partial(search, backend=backend)
    # Every pass calls the objective, and `jit` traces it only once.
    return monotone.maximise(exhaustive, jax.jit(objective), shape, choices, state_axis, choice_axis)


def tabulate(function: Objective, shape: Shape, *, backend: Backend | None = None) -> Float[Array, "*shape"]:
    """`function(state_index, ())` at every state."""
    program = trace(function, shape, ())
    backend, _ = resolve(backend, lanes.obstacle(program))
    return (
        lanes.tabulate(program, backend.interpret) if isinstance(backend, Pallas) else tiles.tabulate(program)
    )


def select_backend(
    objective: Objective, shape: Shape, choices: Shape, backend: Backend | None
) -> tuple[Backend, str]:
    """The back end that the searches use for this objective, and why. Nothing is compiled or run."""
    lacking = []
    jax.eval_shape(lambda: lacking.append(lanes.obstacle(trace(objective, shape, choices))))
    return resolve(backend, lacking[0])
