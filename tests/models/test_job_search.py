"""McCall's model against its reservation-wage equation."""

import numpy as np
import pytest
from econjax.models import job_search
from scipy.optimize import brentq

import econjax as ej

MODEL, PARAMS = job_search.build(), job_search.parameters()


def closed_form(params):
    """Whether each offer is taken, and the values of working and of searching."""
    beta, separation, odds = params["discount_factor"], params["separation"], params["offer_probabilities"]
    utility, patience = -1 / params["wages"], beta * (1 - separation)

    def gain(reservation):
        return odds @ np.maximum(utility - reservation, 0) / (1 - patience)

    reservation = brentq(lambda u: u + 1 / params["benefit"] - patience * gain(u), -10, 0, xtol=1e-15)
    searching = (-1 / params["benefit"] + gain(reservation)) / (1 - beta)
    return utility > reservation, (utility + beta * separation * searching) / (1 - patience), searching


@pytest.mark.parametrize("benefit", [0.2, 0.4, 0.9])
def test_values_offers_taken_and_the_wages_of_those_in_work(benefit):
    params = PARAMS | {"benefit": benefit}
    taken, working, searching = closed_form(params)
    solution = ej.solve(MODEL, params)
    np.testing.assert_array_equal(solution.evaluate("accept", offer=params["wages"]), taken)
    np.testing.assert_allclose(solution.evaluate("work.value", wage=params["wages"]), working, rtol=1e-9)
    np.testing.assert_allclose(solution.evaluate("search.value"), searching, rtol=1e-9)

    people, hired = ej.distribution(solution), params["offer_probabilities"] * taken
    employment = hired.sum() / (hired.sum() + params["separation"] * (1 - hired.sum()))
    np.testing.assert_allclose(people.mass("work"), employment * hired / hired.sum(), atol=1e-9)


@pytest.mark.slow
def test_more_people_than_fit_one_batch():
    solution = ej.solve(job_search.build(), job_search.parameters(9))
    panel = ej.simulate(solution, 20_000, key=0, periods=3)
    exact = ej.distribution(solution).mean("work.wage")
    np.testing.assert_allclose(panel.mean("work.wage"), exact, rtol=0.01)
