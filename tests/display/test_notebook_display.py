"""Tables and pictures of results, read back and compared with the results themselves."""

import html.parser
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import econjax as ej

NAME = r"<b>$\bad{$"
GRID = ej.linear_grid(0, 4, 41, bounded=True)
LIVE = ej.Stage(
    name=NAME,
    states={"y": ej.Markov([0.5, 1.5], [[0.8, 0.2], [0.2, 0.8]]), "assets": GRID},
    choices={"work": ej.Discrete([0, 1], taste_scale=0.05), "savings": GRID},
    reward=lambda consumption, work, effort: jnp.log(consumption) - effort * work,
    feasible=lambda consumption: consumption > 0,
    next={"assets": "savings"},
    discount=0.98,
)
MODEL = ej.Model(
    LIVE,
    functions={"consumption": lambda assets, y, work, savings: assets + y * work - savings},
    ages=range(60, 66),
)
START = {"y": 1.5, "assets": ej.Shock(np.asarray(GRID), np.full(41, 1 / 41))}


@pytest.fixture(scope="module")
def solution():
    return ej.solve(MODEL, {"effort": 1.0})


@pytest.fixture(scope="module")
def people(solution):
    return ej.distribution(solution, START)


@pytest.fixture
def ax():
    """Axes that must render once the test has drawn on them."""
    axes = Figure().add_subplot()
    yield axes
    axes.figure.draw_without_rendering()


def read_html(result):
    tags, text, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(result._repr_html_())
    return tags, "".join(text)


def test_models_and_solutions_show_their_stages_with_names_escaped(solution):
    for result in (MODEL, solution):
        tags, text = read_html(result)
        assert "table" in tags and "b" not in tags
        for shown in (repr(result), text):
            assert all(part in shown for part in (NAME, "ages 60 to 65", "y (2), assets (41)"))
            assert len(shown) < 400
    assert "effort = 1" in repr(solution)


def test_populations_show_their_means(solution, people):
    for result in (people, ej.simulate(solution, 1000, key=0, initial=START)):
        row = next(line.split() for line in repr(result).splitlines() if "assets" in line)
        np.testing.assert_allclose([float(row[1]), float(row[-1])], result.mean("assets")[::5], rtol=1e-5)
    assert "1,000 people" in read_html(result)[1]


def test_a_fit_shows_its_estimates():
    fit = ej.calibrate(
        lambda p: {"mean": 2 * p[NAME]}, {NAME: 1.0}, free={NAME: (0, 5)}, targets={"mean": 2.5}
    )
    tags, text = read_html(fit)
    assert "b" not in tags and NAME in text and "1.25" in text and "converged" in repr(fit)
    assert "batch of 2" in repr(jax.tree.map(lambda x: jnp.stack([x, x]), fit))


def test_traced_batched_and_failed_results_show_but_do_not_plot(solution, people):
    def look(result, reason):
        assert reason in repr(result) and reason in result._repr_html_()
        with pytest.raises(ej.ModelError, match=reason):
            result.plot()

    for result in (solution, people):
        jax.eval_shape(lambda r: look(r, "traced"), result)
        look(jax.eval_shape(lambda r: r, result), "traced")
        look(jax.tree.map(lambda x: np.stack([x] * 3), result), "a batch of 3")
        look(jax.tree.map(lambda x, r=result: x + 1 if x is r.status else x, result), "failed")
    assert jax.jit(lambda: "traced" in repr(people))()


def test_policies_by_age(solution, ax):
    assert solution.plot("savings", age=[60, 63], y=0.5, ax=ax) is ax
    for age, line in zip([60, 63], ax.lines, strict=True):
        np.testing.assert_array_equal(line.get_xdata(), GRID)
        np.testing.assert_array_equal(line.get_ydata(), solution.evaluate("savings", age, y=0.5, assets=GRID))
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("assets", "savings", "y = 0.5")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["60", "63"]


def test_a_policy_along_age_under_a_name_that_is_not_mathematics(solution, ax):
    solution.plot(f"{NAME}.savings", along="age", assets=[1.0, 2.0], ax=ax)
    expected = solution.evaluate("savings", np.arange(60, 66), y=1.5, assets=2.0)
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), expected)


def test_choice_regions_show_the_likeliest_option(solution, ax):
    solution.plot(ax=ax)
    odds = solution.probabilities("work", np.arange(60, 66)[:, None], y=1.5, assets=GRID)
    np.testing.assert_array_equal(ax.collections[0].get_array(), odds.argmax(-1))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1"]


def test_a_map_of_values(solution, ax):
    solution.plot("value", across="y", age=61, ax=ax)
    expected = solution.evaluate("value", 61, y=[[0.5], [1.5]], assets=GRID)
    np.testing.assert_allclose(ax.collections[0].get_array(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("saving", {}, "Did you mean `savings`"),
        ("savings", {"asset": 1.0}, "Did you mean `assets`"),
        ("savings", {"age": 70}, "no age 70"),
        ("savings", {"age": [60, 61], "y": [0.5, 1.5], "assets": [1, 2]}, "two different variables"),
        ("savings", {"age": 60, "y": 0.5, "assets": 1}, "no state left"),
    ],
)
def test_mistakes_in_a_plot(solution, name, options, message):
    with pytest.raises(ej.ModelError, match=message):
        solution.plot(name, **options)


def test_an_age_profile_with_bands(people, ax):
    people.plot(quantiles=(0.1, 0.5, 0.9), ax=ax, label=NAME)
    low, median, high = people.quantile("assets", [0.1, 0.5, 0.9]).T
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [people.mean("assets"), median])
    assert {*ax.collections[0].get_paths()[0].vertices[:, 1]} == {*low.tolist(), *high.tolist()}
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [NAME]


def test_a_uniform_distribution_on_a_grid_has_a_flat_histogram(people, ax):
    people.plot(age=60, ax=ax)
    np.testing.assert_allclose(ax.patches[0].get_data().values, 1 / 4.1, rtol=0.005)


def test_a_discrete_variable_has_bars(people, ax):
    people.plot("y", age=61, ax=ax)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], [0.2, 0.8])


def test_euler_errors(ax):
    eat = ej.Stage(
        {"cake": ej.linear_grid(0, 3, 8)},
        {"bite": ej.Interval(0, "cake")},
        reward=lambda bite: -jnp.exp(-bite),
        next={"cake": lambda cake, bite: cake - bite},
        discount=0.9,
    )
    errors = ej.euler_errors(ej.solve(ej.Model(eat, ages=range(4))))
    assert f"{errors.max():.1e}" in repr(errors)
    assert "batch of 2" in repr(jax.tree.map(lambda x: np.stack([x, x]), errors))
    errors.plot(ax=ax)
    assert (ax.get_xlabel(), ax.get_yscale()) == ("cake", "log")
    assert np.nanmax(ax.lines[0].get_ydata()) == errors.max()


def test_importing_econjax_leaves_matplotlib_alone():
    subprocess.run(
        [sys.executable, "-c", "import sys, econjax; assert 'matplotlib' not in sys.modules"], check=True
    )
