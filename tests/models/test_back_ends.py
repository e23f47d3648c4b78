"""Every example model's searches compile to the kernel, and a GPU's form of a solve agrees with a CPU's."""

import importlib
import types

import jax
import numpy as np
import pytest
from econjax.models import work_and_save

import econjax as ej
from econjax.kernels import backends

SEARCHING = [
    "benchmark_life_cycle",
    "durables",
    "housing",
    "income_fluctuation_discrete",
    "job_search",
    "occupational_choice",
    "portfolio_choice",
    "sovereign_default",
    "two_asset",
    "two_asset_grid",
    "work_and_save",
]


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="the kernels need JAX 0.11.2")
@pytest.mark.parametrize("name", SEARCHING)
def test_the_kernel_takes_every_search(name, capsys):
    module = importlib.import_module(f"econjax.models.{name}")
    params = module.parameters() if hasattr(module, "parameters") else module.PARAMS
    ej.explain(module.build(), params, backend=ej.Pallas(interpret=True))
    lines = [line for line in capsys.readouterr().out.splitlines() if "back end" in line]
    assert all("Pallas" in line or "nothing to search" in line for line in lines)


@pytest.mark.slow
def test_egm_in_its_form_for_a_gpu(monkeypatch):
    def solved(platform):
        monkeypatch.setattr(backends, "default_device", lambda: types.SimpleNamespace(platform=platform))
        jax.clear_caches()  # or the splines would keep the form that they were first traced in
        model = work_and_save.build(41, None, 3, 6)
        return ej.solve(model, work_and_save.PARAMS, backend=ej.XLA()).to_xarray()

    cpu, gpu = solved("cpu"), solved("gpu")
    assert 0 < cpu["work"].mean() < 1
    for name in ("value", "work", "consumption"):
        np.testing.assert_allclose(gpu[name], cpu[name], rtol=1e-7)
