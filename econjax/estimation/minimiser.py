"""Runs a method's step to the end: from many starts, on the host or under a trace."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from econjax.display.progress import progress
from econjax.errors import JumpError, ModelError, traced
from econjax.estimation.checkpoint import Checkpoint
from econjax.estimation.methods import (
    Differentiate,
    Evaluation,
    LevenbergMarquardt,
    Method,
    NelderMead,
    Objective,
    Optax,
    Search,
    choose,
    finite,
)
from econjax.estimation.parameters import FreeParameters, Vector, arrays_for
from econjax.estimation.status import Status

SECONDS_BETWEEN_SAVES = 2.0


class Minimum(NamedTuple):
    """The best of the starts, and where each of them ended."""

    point: Vector
    evaluation: Evaluation
    status: Array
    steps: Array
    ends: Float[Array, "starts free"]
    losses: Float[Array, " starts"]


class Minimiser:
    """Minimises objectives of one structure, compiling the step, and the model inside it, once.

    `problem` holds the numbers that identify a checkpoint. If they or the other `inputs` are traced, the
    whole search is one loop on the device.
    """

    def __init__(
        self,
        method: Any,
        free: FreeParameters,
        starts: Float[Array, "starts free"],
        path: str | os.PathLike[str] | None,
        problem: dict[str, Any],
        inputs: Any,
    ) -> None:
        self.box, self.may_switch = free.box, method is None
        self._use(_as_method(method))
        # Inside `jax.jit` even constants become tracers.
        self.on_device = traced(starts, problem, inputs, free.params, jax.device_put(0.0))
        if path is not None and self.on_device:
            raise ModelError("A traced fit cannot write a checkpoint. Call it outside jit, vmap and grad.")
        search = {"free parameters": free.labels, "bounds": free.box[:2], "starts": starts}
        self.checkpoint = None if path is None else Checkpoint(path, search | problem)

    def __call__(self, objective: Objective, starts: Float[Array, "starts free"], stage: str = "") -> Minimum:
        """The minimum. A fit that searches more than once names each `stage` for the checkpoint."""
        try:
            minimum = self._minimise(objective, starts, stage)
        except JumpError:
            if not self.may_switch:
                raise
        else:
            if self.on_device or not self.may_switch or minimum.status not in (Status.FLAT, Status.STALLED):
                return minimum
            starts = minimum.ends
        self.may_switch = False
        self._use(NelderMead())
        return self._minimise(objective, starts, stage)

    @property
    def differences(self) -> Differentiate | None:
        """What stands in for derivatives, if the method has none."""
        return self.method.differences(self.box) if isinstance(self.method, NelderMead) else None

    def _use(self, method: Method) -> None:
        self.method = method
        self.compiled_step: Callable[..., Search] | None = None

    def _minimise(self, objective: Objective, starts: Array, stage: str) -> Minimum:
        if not self.on_device:
            return self._finish(objective, self._loop_on_host(objective, starts, stage))
        # Nothing is differentiated through the iterations, not even what the user's function closes over.
        run = eqx.filter_closure_convert(
            lambda: self._finish(objective, self._loop_on_device(objective, starts))
        )
        arrays, rest = eqx.partition(run, eqx.is_array)
        minimum = eqx.combine(jax.lax.stop_gradient(arrays), rest)()
        return minimum._replace(point=self._with_derivative(objective, minimum.point))

    def _begin(self, objective: Objective, starts: Array) -> Search:
        return jax.vmap(partial(self.method.begin, objective, self.box))(starts)

    def _running(self, search: Search) -> Array:
        return (search.status == Status.UNFINISHED) & (search.steps < self.method.max_steps)

    def _step(self, objective: Objective, searches: Search) -> Search:
        def advance(search: Search) -> Search:
            return choose(self._running(search), self.method.step(objective, self.box, search), search)

        if len(searches.steps) > 1:
            return jax.vmap(advance)(searches)
        # Under vmap a model would take both sides of every branch.
        return jax.tree.map(lambda a: a[None], advance(jax.tree.map(lambda a: a[0], searches)))

    def _loop_on_device(self, objective: Objective, starts: Array) -> Search:
        return jax.lax.while_loop(
            lambda searches: self._running(searches).any(),
            partial(self._step, objective),
            self._begin(objective, starts),
        )

    def _loop_on_host(self, objective: Objective, starts: Array, stage: str) -> Search:
        name = f"{type(self.method).__name__} {stage}"
        searches = jax.device_get(jax.jit(lambda *args: self._begin(*args))(objective, starts))
        if self.checkpoint:
            searches = self.checkpoint.restore(name, searches)
        step = self.compiled_step = self.compiled_step or _over_devices(self._step, len(starts))
        saved, interrupted = -np.inf, False
        try:
            with progress(None, "fitting") as bar:
                while self._running(searches).any():
                    searches = step(objective, searches)
                    bar.set_postfix(loss=f"{searches.best.loss.min():.8g}", refresh=False)
                    bar.update()
                    if self.checkpoint and time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                        self.checkpoint.save(name, searches)
                        saved = time.monotonic()
        except KeyboardInterrupt:
            interrupted = True
        if self.checkpoint:
            self.checkpoint.save(name, searches)
        if interrupted:
            return searches._replace(status=np.full_like(searches.status, Status.INTERRUPTED))
        return searches

    def _finish(self, objective: Objective, searches: Search) -> Minimum:
        """The lowest loss, preferring a start that converged among those that tie with it."""
        losses, xp = searches.best.loss, arrays_for(searches)
        tied = losses <= losses.min() + 1e-9 * abs(losses.min())
        index = xp.argmax(tied * (1 + (searches.status == Status.CONVERGED)))
        best = jax.tree.map(lambda a: a[index], searches)
        evaluation, status = best.best, best.status
        if differences := self.differences:
            evaluation = jax.jit(lambda o, point: o.evaluate(point, differences))(objective, best.point)
            status = xp.where((status == Status.CONVERGED) & ~finite(evaluation), Status.BLOCKED, status)
        return Minimum(best.point, evaluation, status, best.steps, searches.point, losses)

    def _with_derivative(self, objective: Objective, point: Vector) -> Vector:
        """`point`, with the derivative that its first-order condition implies."""
        if self.differences:
            return _refuse_derivative(point, objective.loss(point))
        held = self.box.touches(point)
        return jax.lax.custom_root(
            lambda x: jnp.where(held, x - point, jax.grad(objective.loss)(x)),
            point,
            solve=lambda _, x: x,
            tangent_solve=lambda linear, y: jnp.linalg.solve(jax.jacfwd(linear)(point), y),
        )


def _as_method(method: Any) -> Method:
    if method is None:
        return LevenbergMarquardt()
    if isinstance(method, Method):
        return method
    if hasattr(method, "init") and hasattr(method, "update"):
        return Optax(method)
    raise ModelError(
        "`method` must be `ej.LevenbergMarquardt()`, `ej.NelderMead()` or an Optax optimiser such as "
        f"`optax.adam(0.01)`, but it is {method!r}."
    )


def _over_devices(step: Callable[[Objective, Search], Search], starts: int) -> Callable[..., Search]:
    """`step` compiled, from and to host arrays, with the starts shared among the local devices."""
    devices = jax.local_devices()[:starts]
    compiled = jax.jit(lambda *args: step(*args))  # a new function, or JAX reuses another method's trace
    if len(devices) == 1:
        return lambda objective, searches: jax.device_get(compiled(objective, searches))
    mesh = Mesh(np.array(devices), ("starts",), axis_types=(AxisType.Auto,))
    padded = np.arange(starts + -starts % len(devices)) % starts

    def sharded(objective: Objective, searches: Search) -> Search:
        searches = jax.tree.map(lambda a: a[padded], searches)
        searches = jax.device_put(searches, NamedSharding(mesh, PartitionSpec("starts")))
        return jax.tree.map(lambda a: np.asarray(a)[:starts], compiled(objective, searches))

    return sharded


@jax.custom_jvp
def _refuse_derivative(point: Vector, loss: Array) -> Vector:
    return point


@_refuse_derivative.defjvp
def _refusal(primals: Any, tangents: Any) -> Any:
    raise JumpError(
        "Estimates found by `NelderMead` have no derivative. Make the model smooth, with `Interval` choices "
        "and taste shocks, and use the default method."
    )
