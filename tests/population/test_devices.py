"""Several devices, in one process and in two, give the results of one device and share the memory.

The number of devices is fixed when JAX starts, so each test runs this file as a script.
"""

import dataclasses
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest


def check():
    from econjax.models import work_and_save

    import econjax as ej
    from econjax.numerics.devices import to_host

    devices, n = jax.devices(), 402

    def held(tree):
        return sum(x.addressable_shards[0].data.nbytes for x in jax.tree.leaves(tree))

    def same(many, one):
        for a, b in zip(jax.tree.leaves(many), jax.tree.leaves(one), strict=True):
            np.testing.assert_allclose(to_host(a), b, rtol=1e-12, atol=1e-12)

    def statistics(people):
        return people.mean("savings", by=("age", "work")), people.median("savings")

    model = work_and_save.build(24, 20, 4, 3)
    solution = ej.solve(model, work_and_save.PARAMS)
    options = {
        "n": n,
        "key": 0,
        "initial": {"log_wage": solution.to_xarray().log_wage.item(1), "assets": 3.0},
    }
    one, many = ej.simulate(solution, **options), ej.simulate(solution, **options, devices=devices, chunk=40)
    same((many["savings"], statistics(many)), (one["savings"], statistics(one)))
    assert many.to_dataframe().equals(one.to_dataframe())
    assert held(many.records) < 1.1 * held(one.records) / len(devices)
    streamed = ej.simulate(solution, **options, devices=devices, chunk=40, statistics=statistics)
    same(streamed, statistics(one))

    split = ej.solve(model, work_and_save.PARAMS, devices=devices)
    same(split.history, solution.history)
    same(ej.simulate(split, **options, devices=devices, chunk=40)["savings"], one["savings"])
    assert held(split.history) < 1.1 * held(solution.history) / len(devices)

    for size in (400, 401):
        prices, job = (
            np.linspace(0, 1, size),
            {"functions": {"square": lambda x: x**2}, "weights": {"square": [1, 2]}},
        )
        totals = ej.aggregate(scenarios={"x": prices}, **job, devices=devices, chunk=50)
        same(totals, np.outer(prices**2, [1, 2]))
        assert size % len(devices) or held(totals) == totals.nbytes / len(devices)
    mean = ej.aggregate(scenarios={"x": prices}, probabilities=prices, **job, devices=devices, chunk=50)
    same(mean, (prices**3).sum() * np.array([1, 2]))


def check_kernels():
    from econjax.models import work_and_save

    import econjax as ej

    model, params = work_and_save.build(24, 20, 3, 3), work_and_save.PARAMS

    def simulate(backend):
        solution = dataclasses.replace(ej.solve(model, params), backend=backend)
        return ej.simulate(solution, 400, key=0, initial={"log_wage": 0, "assets": 3}, devices=jax.devices())

    text = jax.jit(lambda: simulate(ej.Pallas())).trace().lower(lowering_platforms=("cuda",)).as_text()
    assert "mosaic_gpu" in text and "num_partitions = 2" in text
    np.testing.assert_array_equal(simulate(ej.Pallas(interpret=True))["savings"], simulate(None)["savings"])


def run(*commands):
    processes = [
        subprocess.Popen([sys.executable, __file__, *command], stderr=subprocess.PIPE, text=True)
        for command in commands
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == 0, errors[-4000:]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="kernels need JAX 0.11.2")
@pytest.mark.long
def test_kernels_on_two_devices():
    run(["2", "kernels"])


@pytest.mark.long
def test_two_processes_with_two_devices_each():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run(["2", address, "0"], ["2", address, "1"])


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    if len(sys.argv) > 3:
        jax.distributed.initialize(
            sys.argv[2],
            2,
            int(sys.argv[3]),
            coordinator_bind_address=sys.argv[2],
            cluster_detection_method="deactivate",
        )
    check_kernels() if "kernels" in sys.argv else check()
