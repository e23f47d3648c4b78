"""The cheaper forms of powers, cells and shared terms give what NumPy does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import econjax as ej
from econjax.kernels import graph, rewrites, tiles
from econjax.kernels.axes import Axis, read
from econjax.kernels.search import search, tabulate
from econjax.kernels.tracing import trace

pytestmark = pytest.mark.optimised

LEVELS = np.concatenate(
    [
        np.exp(np.random.default_rng(0).uniform(-9, 9, 100)),
        1 + np.arange(20) / 256,
        [1 - 2**-53, 1e-12, 1e12, 0.0, np.inf, -1.0, np.nan],
    ]
)


@pytest.fixture
def every_power_counts(monkeypatch):
    monkeypatch.setattr(rewrites, "_MANY_POWERS", 1)


def utility(aversion):
    return lambda s, c: ej.crra(read(LEVELS, s[0]) * (1 + c[0]), aversion)


@pytest.mark.usefixtures("every_power_counts")
def test_powers_from_tables_are_exact_and_other_exponents_fall_back(backend):
    aversions = np.array([0.3, 2.0, 7.7, 21.0, 1.0, 25.0])
    found = jax.jit(jax.vmap(lambda g: search(utility(g), LEVELS.shape, (2,), backend=backend)[0]))(aversions)
    with np.errstate(all="ignore"):
        for values, g in zip(found, aversions, strict=True):
            expected = np.log(2 * LEVELS) if g == 1 else (2 * LEVELS) ** (1 - g) / (1 - g)
            expected[(LEVELS < 0) | (np.isinf(LEVELS) & (g == 1))] = np.nan  # as `crra` has it
            np.testing.assert_allclose(values[LEVELS != 0], expected[LEVELS != 0], rtol=2e-13)
            np.testing.assert_allclose(values[LEVELS == 0], expected[LEVELS == 0], atol=1e-60)


@pytest.mark.usefixtures("every_power_counts")
@pytest.mark.parametrize(("aversion", "allowed"), [(2.0, True), (1.0, False), (25.0, False)])
def test_quick_powers_leave_no_logarithm(aversion, allowed):
    program = trace(utility(jnp.asarray(aversion)), LEVELS.shape, (2,))
    root, usable = rewrites.with_quick_powers(program.root, program.devices)
    assert not {"exp", "log"} & {node.operation for node in graph.ancestry([root]) if node.indices}
    assert usable == allowed


@pytest.mark.usefixtures("every_power_counts")
def test_quick_powers_lower_for_cuda(lower_for_cuda):
    lower_for_cuda(lambda g: search(utility(g), LEVELS.shape, (2,), backend=ej.Pallas()), 2.0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_points_far_off_an_even_grid_take_its_end_cells(dtype, backend):
    x = np.array([-np.inf, -1e30, -0.5, 0, 2.5, 8.99, 9, 3e9, 1e30, np.inf, np.nan], dtype)
    axis = Axis(jnp.arange(10, dtype=dtype), "even")
    cells = tabulate(lambda s, _: axis.cell(read(x, s[0])), x.shape, backend=backend)
    assert cells.tolist() == [0, 0, 0, 0, 2, 8, 8, 8, 8, 8, 0]


def test_a_cell_that_few_indices_decide_is_found_once(backend, monkeypatch):
    rng = np.random.default_rng(0)
    table, stock, deposit = rng.normal(size=(9, 6)), np.linspace(0, 5, 6), rng.uniform(-1, 1, 5)

    def objective(s, c):
        cell, share = Axis(jnp.asarray(stock), "even").locate(read(stock, s[1]) + read(deposit, c[1]))
        low, high = (read(table, (s[0] + c[0]) % 9, cell + k) for k in (0, 1))
        return low + share * (high - low)

    def rounds(root):
        return any(map(graph.truncates, graph.ancestry([root])))

    tables, tabulated = [], tiles.tabulate
    monkeypatch.setattr(tiles, "tabulate", lambda program: tables.append(program.root) or tabulated(program))
    assert not rounds(rewrites.with_tables(trace(objective, (9, 6), (4, 5))))
    assert len(tables) > 1 and sum(map(rounds, tables)) == 1
    x = stock[:, None] + deposit
    cell = np.clip(np.floor(x), 0, 4).astype(int)
    rows = table[:, cell] + (x - cell) * (table[:, cell + 1] - table[:, cell])
    expected = np.max([np.roll(rows, -k, 0) for k in range(4)], (0, 3))
    np.testing.assert_allclose(search(objective, (9, 6), (4, 5), backend=backend)[0], expected, rtol=1e-12)


def test_reads_that_share_an_address_reach_both_ends_of_their_table(backend):
    table = np.random.default_rng(0).normal(size=(7, 5))

    def neighbours(s, _):
        row, column = jnp.clip(s[0], 1, 5), jnp.minimum(s[1], 2)
        return read(table, row + -1, column) - 2 * read(table, row + 1, column + 2)

    expected = (table[:-2, :-2] - 2 * table[2:, 2:])[np.arange(7).clip(1, 5) - 1][:, np.arange(5).clip(0, 2)]
    np.testing.assert_allclose(tabulate(neighbours, table.shape, backend=backend), expected, rtol=1e-14)
