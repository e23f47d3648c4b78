"""Every example model's searches compile to the kernel, without falling back."""

import importlib

import jax
import pytest

import econjax as ej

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
