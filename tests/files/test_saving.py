"""Saved results come back whole, and a file that cannot be trusted is refused."""

import dataclasses
import shutil
from pathlib import Path

import equinox as eqx
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from econjax.models import sovereign_default

import econjax as ej

FORMAT_1 = Path(__file__).parent / "format_1"
"""Files from the first release, of `life()`, `economy()` and `calibrated()`. Never write them again."""

PARAMS = {"beta": 0.95, "effort": 0.6, "pay": ej.by_age([1.0, 1.2], 60), "sickness": [0.1, 0.6]}
START = {"sick": 0, "assets": 0.5}


def life(top=8.0, n=12, bequest=2.0, **changes):
    """It has a stage without states, stages for some ages, a moving grid, taste shocks and a lottery."""
    states = {"sick": ej.Discrete([0, 1]), "assets": ej.log_grid(0, top, n, pivot=1)}
    draw = ej.Stage(states, shocks={"wage": ej.lognormal(3, log_sd=0.3)}, name="draw", ages=[60, 61])
    choose = ej.Stage(
        choices={"work": ej.Discrete([0, 1])},
        reward=lambda work, sick, effort: -effort * work * (1 + sick),
        next={"cash": lambda assets, work, wage, pay: assets + 0.3 + work * wage * pay},
        name="work/rest",
        then="consume",
        ages=[60, 61],
    )
    retire = ej.Stage(states, next={"cash": lambda assets: assets + 0.5}, name="retire", ages=[62, 63])
    consume = ej.Stage(
        {"sick": states["sick"], "cash": lambda age: ej.log_grid(0, age - 50.0, 14, pivot=1)},
        {"treat": ej.Discrete([0, 1], taste_scale=0.1), "consumption": ej.Interval(0, "cash")},
        reward=lambda consumption, treat: jnp.log(consumption) - 0.1 * treat,
        next={
            "assets": lambda cash, consumption: cash - consumption,
            "sick": ej.Lottery(lambda risk: jnp.array([1 - risk, risk])),
        },
        discount="beta",
        name="consume",
    )
    return ej.Model(
        draw,
        choose,
        retire,
        dataclasses.replace(consume, **changes),
        functions={"risk": lambda sick, treat, sickness: sickness[sick] / (1 + treat)},
        ages=range(60, 64),
        survival=lambda sick: 0.95 - 0.1 * sick,
        bequest=lambda assets: bequest * jnp.log(1 + assets),
    )


def economy(demand=1.0):
    save = ej.Stage(
        {"assets": ej.linear_grid(0, 4, 10)},
        {"savings": ej.Interval(0, "cash")},
        reward=lambda cash, savings: jnp.log(cash - savings),
        next={"assets": "savings"},
    )
    model = ej.Model(save, functions={"cash": lambda assets, r, pay: (1 + r) * assets + pay}, ages=range(3))
    return ej.Economy(
        ej.Households(model, {"capital": "savings"}, initial={"assets": 0.0}, growth=0.01, refine=2),
        unknowns={"r": (0.0, 1.0)},
        conditions={"market": lambda capital, r, share: capital - demand * share / (r + 0.5)},
    )


def calibrated():
    targets = {"line": pd.Series([1.1, 1.9, 3.2], pd.Index([1, 2, 3], name="age")), "total": 0.9}
    params = {
        "slopes": [1.0, 1.0],
        "n": 3,
        "note": "first try",
        "pay": PARAMS["pay"],
        "more": {"x": np.eye(2)},
    }
    return ej.calibrate(
        lambda p: {"line": p["slopes"][0] * jnp.arange(1.0, 4), "total": p["slopes"][1]},
        params,
        free={"slopes": (0, 5)},
        targets=targets,
        ages=[1, 2, 3],
    )


MODEL = life()


@pytest.fixture(scope="module")
def solution():
    return ej.solve(MODEL, PARAMS)


@pytest.fixture(scope="module")
def saved(solution, tmp_path_factory):
    ej.save(solution, path := tmp_path_factory.mktemp("saved") / "solution.nc")
    return path


def reloaded(result, folder, model=None):
    ej.save(result, folder / "result.nc")
    return ej.load(folder / "result.nc", model)


def assert_same_arrays(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_a_solution_comes_back_bit_for_bit_and_opens_in_xarray(solution, saved):
    loaded = ej.load(saved, MODEL)
    assert loaded.plan is solution.plan
    assert_same_arrays(loaded, solution)
    with xr.open_datatree(saved) as tree:
        xr.testing.assert_equal(tree.to_dataset(), solution.to_xarray())
        assert tree.attrs["econjax_format"] == 1 and tree["parameters/beta"] == 0.95
        assert tree["parameters/pay"].sel({"pay.age": 61}) == 1.2


@pytest.mark.slow
def test_a_distribution(solution, tmp_path):
    people = ej.distribution(solution, START)
    assert_same_arrays(reloaded(people, tmp_path, MODEL), people)
    with xr.open_dataset(tmp_path / "result.nc") as dataset:
        np.testing.assert_allclose(dataset["mass"].sel(age=60, sick=0) @ dataset["assets"], 0.5)


def test_an_infinite_horizon_with_expectations_and_its_panel(tmp_path):
    model = sovereign_default.build(n_debt=11)
    solution = ej.solve(model, sovereign_default.parameters(5))
    panel = ej.simulate(solution, 50, key=1, periods=20, initial={"output": 1.0, "debt": 0.1})
    loaded = reloaded(panel, tmp_path, model)
    assert_same_arrays(loaded.solution, solution)
    pd.testing.assert_frame_equal(loaded.to_dataframe(), panel.to_dataframe())


def test_fits(tmp_path):
    fit = calibrated()
    loaded = reloaded(fit, tmp_path)
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.moment_fit(), fit.moment_fit())
    pd.testing.assert_frame_equal(loaded.sensitivity(), fit.sensitivity())
    assert eqx.tree_equal(loaded.params, fit.params)

    params = {"mean": 0.0, "link": jnp.exp}
    fit = ej.maximum_likelihood(
        lambda p, x: -((x - p["mean"]) ** 2) / 2, params, np.arange(5.0), free={"mean": (None, None)}
    )
    with pytest.warns(UserWarning, match="`link` is not saved"):
        loaded = reloaded(fit, tmp_path)
    assert repr(loaded) == repr(fit)
    assert_same_arrays(loaded.standard_errors_by, fit.standard_errors_by)


@pytest.mark.slow
def test_an_equilibrium(tmp_path):
    same = economy()
    steady = ej.equilibrium(same, {"share": 0.2, "pay": ej.by_age([1.0, 0.6, 0.1], 0)})
    loaded = reloaded(steady, tmp_path, same)
    assert jax.tree.structure(loaded) == jax.tree.structure(steady)
    for a, b in zip(jax.tree.leaves(loaded), jax.tree.leaves(steady), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-12)
    refined = steady.distribution()
    (other := tmp_path / "people").mkdir()
    assert_same_arrays(reloaded(refined, other, steady.solution().model), refined)
    np.testing.assert_allclose(ej.load(FORMAT_1 / "equilibrium.nc", same)["r"], steady["r"], rtol=1e-5)
    with pytest.raises(ej.ModelError, match="different model: `market` is"):
        ej.load(tmp_path / "result.nc", economy(demand=1.01))


def test_files_of_format_1_still_open():
    panel = ej.load(FORMAT_1 / "panel.nc", life())
    with xr.open_dataset(FORMAT_1 / "panel.nc") as dataset:
        xr.testing.assert_allclose(panel.to_dataframe().to_xarray(), dataset, rtol=1e-9)
    np.testing.assert_allclose(np.nansum(panel["wage"] * np.arange(20)), 313.34463, rtol=1e-6)
    np.testing.assert_allclose(panel.solution.evaluate("value", age=60, **START), -0.501041, rtol=1e-4)
    np.testing.assert_allclose(ej.load(FORMAT_1 / "fit.nc").params["slopes"], [14.5 / 14, 0.9], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"choices": {"treat": ej.Discrete([0, 1]), "consumption": ej.Interval(0, "cash")}}, "taste shocks"),
        ({"n": 13}, "`draw.states` is .*Grid of 12.* but .*Grid of 13"),
        ({"top": 8.01}, "`draw.points.assets` gives other numbers"),
        (
            {"reward": lambda consumption, treat: jnp.log(consumption) - 0.1001 * treat},
            "`consume.*` gives other",
        ),
        ({"feasible": lambda consumption: consumption < 3}, "`consume.feasible`"),
        ({"bequest": 2.1}, "`consume.bequest`"),
        ({"discount": "patience"}, "cannot take the saved parameters.*`patience`"),
    ],
)
def test_another_model_is_refused(saved, changes, message):
    with pytest.raises(ej.ModelError, match=f"different model: .*{message}"):
        ej.load(saved, life(**changes))


def test_the_same_model_in_other_words_is_accepted(saved):
    ej.load(saved, life(reward=lambda treat, consumption: jnp.log(consumption * jnp.exp(-treat / 10))))


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file(saved, tmp_path, share):
    (tmp_path / "cut.nc").write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(ej.ModelError, match="truncated"):
        ej.load(tmp_path / "cut.nc", MODEL)


def test_files_that_are_damaged_incomplete_newer_or_foreign(saved, tmp_path):
    def refused(message):
        with pytest.raises(ej.ModelError, match=message):
            ej.load(path, MODEL)

    path, content = tmp_path / "copy.nc", bytearray(saved.read_bytes())
    with h5py.File(saved) as file:
        content[file["stages/consume/value"].id.get_chunk_info(0).byte_offset + 20] ^= 1
    path.write_bytes(content)
    refused("damaged")
    with h5py.File(shutil.copy(saved, path), "r+") as file:
        del file["stages/consume/value"]
    refused("lacks 'value'")
    with h5py.File(path, "r+") as file:
        file.attrs["econjax_format"] = 2
    refused("has format 2.*Upgrade")
    xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf")
    refused("not written by `ej.save`")


def test_a_failed_write_leaves_the_old_file(solution, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (path := tmp_path / "solution.nc").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ej.save(solution, path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_mistakes(solution, saved, tmp_path):
    with pytest.raises(ej.ModelError, match=r"pass `load` its `ej\.Model`"):
        ej.load(saved)
    with pytest.raises(ej.ModelError, match="not a Model"):
        ej.save(MODEL, tmp_path / "model.nc")
    with pytest.raises(ej.ModelError, match="no folder"):
        ej.save(solution, tmp_path / "absent" / "solution.nc")
    with pytest.raises(ej.ModelError, match="a batch of 2"):
        ej.save(jax.tree.map(lambda x: np.stack([x, x]), solution), tmp_path / "batch.nc")
    with pytest.raises(FileNotFoundError):
        ej.load(tmp_path / "absent.nc")
