"""Working through many rows, people or scenarios, one chunk at a time on each device or core."""

import collections
import os
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from econjax.display.progress import progress
from econjax.errors import ModelError
from econjax.kernels.backends import on_cpu
from econjax.kernels.compiling import tracing, transformed
from econjax.numerics.devices import Devices, keep_split, split_over

MOST_ROWS = 2**31 - 2**24
"""Rows are numbered in 32 bits, with room for padding."""
_MOST_THREADS = 8


class Chunks(NamedTuple):
    """`n` rows, of which each device takes `steps` chunks of `size`. Rows from `n` on are padding."""

    n: int
    size: int
    steps: int
    devices: Devices | None
    threads: int
    """How many chunks may run at once. XLA keeps the short loops of one chunk on a single core."""

    @classmethod
    def of(
        cls, n: int, chunk: int | None, default: int, devices: Devices | None, worth_a_core: int = MOST_ROWS
    ) -> "Chunks":
        """Even chunks of at most the user's `chunk` rows, without padding if that is easily had.

        Rather than leave cores idle, chunks shrink from the `default` to as few rows as are `worth_a_core`.
        """
        if chunk is not None and (not isinstance(chunk, int | np.integer) or chunk < 1):
            raise ModelError(
                f"`chunk` is the whole number of rows that a device takes at once, not {chunk!r}."
            )
        if n > MOST_ROWS:
            raise ModelError(f"One call takes at most {MOST_ROWS:,} rows, not {n:,}. Make several calls.")
        each = -(-n // (devices.count if devices else 1))
        cores = (os.cpu_count() or 1) if on_cpu() and chunk is None and devices is None else 1
        threads = 1 if transformed() else min(cores, _MOST_THREADS)
        least = max(-(-each // int(chunk or default)), min(threads, n // worth_a_core))
        steps = next((k for k in range(least, least + least // 2 + 1) if each % k == 0), least)
        return cls(n, -(-each // steps), steps, devices, threads)

    @property
    def padded(self) -> int:
        """The number of rows, padding included."""
        return self.size * self.steps * (self.devices.count if self.devices else 1)

    def rows(self, step: Any) -> Any:
        """The rows of one step. A device's rows lie together, so its results stay where they are."""
        starts = np.arange(0, self.padded, self.size * self.steps, dtype=np.int32)
        return (starts[:, None] + np.arange(self.size, dtype=np.int32)).ravel() + step * self.size

    def run(self, work: Callable[[Any], tuple[Any, Any]], axis: int, label: str, inputs: Any) -> Any:
        """Join the results by row, along `axis`, and add up the sums that each `work(rows)` gives.

        It is a loop on the host, which shows progress and stops on Ctrl-C, unless `inputs` are being traced.
        """
        if self.steps == 1:
            return work(self.rows(0))
        if tracing(inputs):
            work = jax.checkpoint(work, prevent_cse=False)
            return lax.scan(
                lambda so_far, step: (_gather(self, axis, so_far, work(self.rows(step)), step), None),
                _blank(self, axis, jax.eval_shape(work, self.rows(0))),
                jnp.arange(self.steps, dtype=jnp.int32),
            )[0]
        so_far = None
        with progress(self.steps, label) as bar, closing(_parts(self, work)) as parts:
            for step, part in enumerate(parts):
                so_far = _blank_like(self, axis, part) if so_far is None else jax.block_until_ready(so_far)
                so_far = _gather_in_place(self, axis, so_far, part, np.int32(step))
                bar.update()
        return so_far


def _parts(chunks: Chunks, work: Callable[[Any], Any]) -> Generator[Any, None, None]:
    """Each step's `work(rows)` in order. The first compiles it, and the rest may run on other threads."""

    def finished(step: int) -> Any:
        return jax.block_until_ready(work(chunks.rows(step)))

    with ThreadPoolExecutor(chunks.threads) as pool:
        if chunks.threads == 1 or pool.submit(_settings).result() != _settings():
            yield from (work(chunks.rows(step)) for step in range(chunks.steps))
            return
        running = collections.deque([pool.submit(jax.block_until_ready, work(chunks.rows(0)))])
        for step in range(1, chunks.steps):
            running.append(pool.submit(finished, step))
            if len(running) > chunks.threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _settings() -> Any:
    """What JAX keeps for each thread. Inside one of its `with` blocks, work must stay on the caller's."""
    return jax.config.values, jax.sharding.get_abstract_mesh(), transformed()


def _blank(chunks: Chunks, axis: int, part: Any) -> Any:
    rows = jax.tree.map(
        lambda x: jnp.zeros((*x.shape[:axis], chunks.padded, *x.shape[axis + 1 :]), x.dtype), part[0]
    )
    return keep_split(chunks.devices, rows, axis), jax.tree.map(jnp.zeros_like, part[1])


def _gather(chunks: Chunks, axis: int, so_far: Any, part: Any, step: Any) -> Any:
    def place(whole: Any, piece: Any, start: Any) -> Any:
        return jax.tree.map(lambda a, b: lax.dynamic_update_slice_in_dim(a, b, start, axis), whole, piece)

    rows = so_far[0]
    if jax.tree.leaves(rows):
        rows = split_over(chunks.devices, place, (rows, part[0]), (step * chunks.size,), axis)
    return rows, jax.tree.map(jnp.add, so_far[1], part[1])


_blank_like = jax.jit(_blank, static_argnums=(0, 1))
_gather_in_place = jax.jit(_gather, static_argnums=(0, 1), donate_argnums=2)
