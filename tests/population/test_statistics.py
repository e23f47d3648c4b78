"""Statistics of panels, streams and distributions, against NumPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import econjax as ej
from econjax.population import measures

INITIAL = {"sick": 0, "kind": ej.Shock([1.0, 2.0, 4.0], [0.5, 0.3, 0.2])}
CHAIN = np.array([[0.7, 0.3, 0.0], [0.2, 0.5, 0.3], [0.0, 0.4, 0.6]])
Q = np.array([0.1, 0.5, 0.93])


def statistics(people):
    return {
        "mean": people.mean("income"),
        "variance": people.variance("income", by=("age", "sick"), weight="kind"),
        "correlation": people.correlation("income", "kind", by=[range(2), range(2, 5)]),
        "share": people.share(lambda income: income > 2, by=None, where=lambda sick: sick == 0),
        "quantile": people.quantile("income", Q),
        "gini": people.gini("income"),
        "lorenz": people.lorenz("income", Q),
        "autocorrelation": people.autocorrelation("income", 2),
        "transitions": people.transition_rates("kind", by=None),
    }


@pytest.fixture(scope="module")
def panel(patient):
    return ej.simulate(patient[2], 3000, key=0, initial=INITIAL)


@pytest.fixture(scope="module")
def measured(panel):
    return jax.jit(statistics)(panel)


def test_panel_statistics_match_numpy(panel, measured):
    table = panel.to_dataframe(["income", "kind", "sick"])
    income, kind, sick = (table[name].unstack().to_numpy() for name in table)
    alive = np.isfinite(income)
    rows = [x[who] for x, who in zip(income, alive, strict=True)]

    def variance(age, state):
        who = sick[age] == state
        return np.cov(income[age, who], aweights=kind[age, who], ddof=0) if who.any() else np.nan

    def lorenz(x):
        return np.interp(Q, np.linspace(0, 1, len(x) + 1), np.append(0, np.sort(x).cumsum()) / x.sum())

    moves = np.array([[((kind[:-1] == i) & (kind[1:] == j)).sum() for j in (1, 2, 4)] for i in (1, 2, 4)])
    truth = {
        "mean": np.nanmean(income, 1),
        "variance": [[variance(age, state) for state in (0, 1)] for age in range(5)],
        "correlation": [
            np.corrcoef(income[g][alive[g]], kind[g][alive[g]])[0, 1] for g in (slice(2), slice(2, 5))
        ],
        "share": (income[sick == 0] > 2).mean(),
        "quantile": [np.quantile(x, Q, method="inverted_cdf") for x in rows],
        "gini": [np.abs(x - x[:, None]).mean() / (2 * x.mean()) for x in rows],
        "lorenz": [lorenz(x) for x in rows],
        "autocorrelation": [np.corrcoef(income[[t, t + 2]][:, alive[t + 2]])[0, 1] for t in range(3)]
        + [np.nan] * 2,
        "transitions": moves / moves.sum(1, keepdims=True),
    }
    for name, value in truth.items():
        np.testing.assert_allclose(measured[name], value, rtol=1e-9, err_msg=name)


def test_streaming_gives_the_panels_statistics(patient, measured):
    streamed = ej.simulate(patient[2], 3000, key=0, initial=INITIAL, statistics=statistics, chunk=1100)
    for name, value in measured.items():
        np.testing.assert_allclose(streamed[name], value, rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.long
def test_streamed_ranks_of_a_continuous_variable_stay_within_the_stated_error(saver):
    def ranks(people):
        return (
            people.quantile("savings", Q),
            people.gini("savings"),
            people.mean("savings"),
            people.std("savings"),
        )

    options = {"key": 0, "initial": {"cash": ej.Shock([0.5, 2.5], [0.5, 0.5])}}
    streamed = ej.simulate(saver[2], 20_000, statistics=ranks, chunk=2000, **options)
    whole = ej.simulate(saver[2], 20_000, chunk=2000, **options)
    quantile, gini, mean, std = jax.jit(ranks)(whole)
    assert (np.abs(streamed[0] - quantile) <= 0.0025 * np.hypot(std[:, None], quantile - mean[:, None])).all()
    np.testing.assert_allclose(streamed[1][:-1], gini[:-1], atol=1e-5)


def test_distribution_and_panel_follow_the_chain_the_lottery_and_survival(patient, panel, measured):
    exact, health = ej.distribution(patient[2], INITIAL), np.array([[0.8, 0.2], [0.4, 0.6]])
    mass = [np.outer([1, 0], [0.5, 0.3, 0.2])]
    for _ in range(4):
        mass.append((health * [[0.95], [0.7]]).T @ mass[-1] @ CHAIN)
    mass = np.array(mass)
    np.testing.assert_allclose(exact.mass(), mass, atol=1e-14)
    levels = (
        np.array([1, 2, 4]) * np.exp(0.3**2 / 2) - np.array([[0], [1]]) + np.arange(5)[:, None, None] / 10
    )
    by_kind = exact.mean("income", by=("kind", "age"), where=lambda sick: sick == 0, weight="kind")
    np.testing.assert_allclose(by_kind, levels[:, 0].T, rtol=1e-10)
    assert (np.abs(panel.alive.mean(1) - mass.sum((1, 2))) < 4 * 0.5 / 3000**0.5).all()
    np.testing.assert_allclose(measured["transitions"], CHAIN, atol=4 * 0.5 / 1500**0.5)
    assert measured["transitions"][0, 2] == 0


def test_case_18_gini_with_negative_wealth():
    wealth = [-1.0, 0.0, 1.0, 4.0]
    solution = ej.solve(ej.Model(ej.Stage(states={"wealth": ej.Discrete(wealth)}), ages=[0]))
    assert ej.distribution(solution, {"wealth": ej.Shock(wealth, [0.25] * 4)}).gini(
        "wealth"
    ) == pytest.approx(1)
    assert ej.simulate(solution, key=0, initial={"wealth": wealth}).gini("wealth") == pytest.approx(1)


def test_transition_rates_of_a_function(panel):
    rates = panel.transition_rates(lambda sick: sick == 1, classes=2, by=None)
    np.testing.assert_allclose(rates, [[0.8, 0.2], [0.4, 0.6]], atol=4 * 0.5 / 1000**0.5)
    assert jnp.isnan(panel.transition_rates("kind", classes=2, by=None)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.mean("incme"), "Did you mean `income`"),
        (lambda p: p["incme"], "Did you mean `income`"),
        (lambda p: p.mean("income", wher="sick"), "Did you mean `where`"),
        (lambda p: p.mean("income", by="bonus"), "not a discrete state"),
        (lambda p: p.mean("income", by=[range(3, 9)]), "holds age 5"),
        (lambda p: p.quantile("income", 50), "between 0 and 1"),
        (lambda p: p.autocorrelation("income", 5), "from 1 to 4"),
        (lambda p: p.transition_rates(lambda sick: sick), "number of `classes`"),
    ],
)
def test_bad_requests(panel, call, message):
    with pytest.raises(ej.ModelError, match=message):
        call(panel)


@pytest.mark.parametrize(
    ("statistics", "message"),
    [(lambda people: people["income"], "keeps no people"), ("income", "takes a function")],
)
def test_bad_streams(patient, statistics, message):
    with pytest.raises(ej.ModelError, match=message):
        ej.simulate(patient[2], 10, key=0, initial=INITIAL, statistics=statistics)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_quantiles_sort_every_sign_and_size(dtype):
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(size=1021) * 10.0 ** rng.integers(-30, 30, 1021), [0.0, -0.0, 0.0]).astype(dtype)
    q = (np.arange(0, 1024, 7) + 0.5) / 1024
    found = measures.quantile(jnp.full(1024, 1 / 1024), jnp.asarray(x), q)
    np.testing.assert_array_equal(found, np.quantile(x, q, method="inverted_cdf"))


def test_quantiles_of_a_choice_are_exact_on_its_bound_and_where_no_grid_splits_the_mass():
    wages = ej.Markov([0.2, 0.5, 0.7, 1.5], np.full((4, 4), 0.25))
    stage = ej.Stage(
        states={"wage": wages},
        choices={"hours": ej.Interval(0, 1)},
        reward=lambda hours, wage: wage * hours - hours**2 / 2,
    )
    people = ej.distribution(ej.solve(ej.Model(stage, ages=[0])), {"wage": wages.stationary()})
    np.testing.assert_allclose(people.quantile("hours", [0.1, 0.3, 0.7, 0.8])[0], [0.2, 0.5, 0.7, 1])
    shares = measures.smeared_quantile(
        jnp.array([0.2, 0.2, 0.6]), jnp.array([0, 0.5, 1]), np.array([0.1, 0.3, 0.5])
    )
    np.testing.assert_allclose(shares, [0, 0.5, 1])
