"""Targets are matched to the model by age label (case 20)."""

import math

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import econjax as ej
from econjax.display.provenance import note_population
from econjax.estimation.age_labels import age_span, span_label
from econjax.estimation.targets import Targets

AGES = tuple(range(25, 91))


def profile(params):
    note_population(AGES, None)
    wealth = params["slope"] * np.array(AGES)
    return {"wealth": wealth, r"$\debt$": -wealth, "total": wealth.sum()}


def fit(targets, moments=profile, **options):
    return ej.calibrate(moments, {"slope": 1.0}, free=["slope"], targets=targets, **options)


def matched(targets):
    return Targets(targets, profile({"slope": 1.0}), lambda: AGES)


def test_case_20_ages_in_any_order_with_gaps_behind_a_cached_jit():
    jitted = jax.jit(profile)
    jitted({"slope": jax.numpy.asarray(np.float64(1))})
    table = pd.DataFrame(
        {"wealth": [120, 60, np.nan, 90], r"$\debt$": [np.nan, -60, -80, -90]}, [60, 30, 40, 45]
    )
    result = fit(table, jitted, standard_errors=table.abs().sort_index() / 10)
    assert result.estimates["slope"] == pytest.approx(2)
    assert result.moment_fit().loc["wealth"].standard_error.to_dict() == {"60": 12, "30": 6, "45": 9}

    matplotlib.use("Agg")
    figure = result.plot()
    figure.canvas.draw()  # as mathtext, the name would not parse
    assert [axes.get_title() for axes in figure.axes] == ["wealth", r"$\debt$"]


@settings(deadline=None, max_examples=25, derandomize=True, database=None)
@given(st.lists(st.sampled_from(AGES), min_size=1, unique=True))
def test_any_ages_in_any_order_select_those_ages(ages):
    targets = matched({"total": np.nan, "wealth": pd.Series(1.0, ages)})
    assert targets.select(profile({"slope": 1.0})).tolist() == ages


def test_an_age_group_is_the_mean_over_its_ages():
    groups = pd.Series(1.0, ["(40,45]", "25-34", "85+", pd.Interval(50, 52, "left")])
    assert matched({"wealth": groups}).select(profile({"slope": 1.0})).tolist() == [43, 29.5, 87.5, 50.5]


def test_a_labelled_covariance_is_matched_by_label():
    targets = matched({"wealth": pd.Series([1, np.nan, 1], [50, 40, 30])})
    matrix = pd.DataFrame([[3.0, 1.0], [1.0, 5.0]], [30, 50], [30, 50])
    assert targets.square(matrix, "covariance").tolist() == [[5, 1], [1, 3]]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"wealth": pd.Series([1.0, 2.0], [30, 95])}, "age 95, but the model's ages are 25 to 90"),
        ({"wealth": pd.Series([1.0], ["(20,25]"])}, "age 21-25"),
        ({"wealth": pd.Series([1.0, 2.0], [30, 30])}, "age 30 twice"),
        ({"wealth": pd.Series([1.0], ["All"])}, "not an age"),
        ({"total": pd.Series([1.0], [30])}, "one number for each age"),
        ({"welth": 1.0}, "Did you mean `wealth`"),
    ],
)
def test_targets_that_do_not_match_are_named(targets, message):
    with pytest.raises(ej.ModelError, match=message):
        fit(targets)


def test_ages_must_be_known_and_unambiguous():
    def two_populations(params):
        note_population((0, 1), None)
        return profile(params)

    targets = {"wealth": {30: 90.0}}
    with pytest.raises(ej.ModelError, match=r"no population with ages.*ages=range"):
        fit(targets, lambda params: {"wealth": params["slope"] * np.ones(3)})
    with pytest.raises(ej.ModelError, match="different ages"):
        fit(targets, two_populations)
    assert fit(targets, two_populations, ages=AGES).estimates["slope"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("label", "span"),
    [
        ("30.0", (30, 30)),
        ("[40, 45)", (40, 44)),
        ("(39.5, 45.0]", (40, 45)),
        ("35 to 44 years", (35, 44)),
        ("Less than 35", (-math.inf, 34)),
        ("75 or more", (75, math.inf)),
        ("(75.0, inf]", (76, math.inf)),
    ],
)
def test_age_labels(label, span):
    assert age_span(label) == span == age_span(span_label(span))
