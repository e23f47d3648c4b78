"""Chunks that run on several threads give what one thread gives, under the caller's settings."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from econjax.population.chunks import Chunks


def test_threads_keep_rows_and_sums_in_order_and_compile_once():
    traces, seen = [], set()

    @jax.jit
    def squares(rows):
        traces.append(rows)
        return rows**2, (0.1 * rows).sum()

    def work(rows):
        seen.add(threading.get_ident())
        return squares(rows)

    _, alone = Chunks(77, 7, 11, None, 1).run(work, 0, "", ())
    assert seen == {threading.get_ident()}
    rows, total = Chunks(77, 7, 11, None, 3).run(work, 0, "", ())
    np.testing.assert_array_equal(rows, np.arange(77) ** 2)
    assert total == alone
    assert len(seen) > 1
    assert len(traces) == 1


def test_every_chunk_has_the_callers_settings():
    def work(rows):
        return jnp.zeros(len(rows)) + jnp.ones(()).dtype.itemsize, None

    with jax.enable_x64(False):
        rows, _ = Chunks(8, 2, 4, None, 2).run(work, 0, "", ())
    assert rows.tolist() == [4] * 8


def test_a_derivative_reaches_what_the_work_closes_over():
    def total(x):
        return Chunks(8, 2, 4, None, 2).run(lambda rows: (None, (x * rows).sum()), 0, "", ())[1]

    assert jax.grad(total)(1.0) == sum(range(8))


def test_an_error_stops_the_chunks_that_have_not_begun():
    begun = []

    def work(rows):
        begun.append(rows[0])
        if rows[0] == 3:
            raise KeyboardInterrupt
        return None, jnp.ones(())

    with pytest.raises(KeyboardInterrupt):
        Chunks(100, 1, 100, None, 2).run(work, 0, "", ())
    assert max(begun) <= 5


def test_a_given_chunk_bounds_what_runs_at_once():
    assert Chunks.of(100, 10, 5, None).threads == 1


def test_rows_are_shared_among_cores_once_each_gets_enough(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    monkeypatch.setattr("econjax.population.chunks.on_cpu", lambda: True)
    assert [Chunks.of(n, None, 1000, None, 100).steps for n in (199, 200, 900, 6000)] == [1, 2, 4, 6]
