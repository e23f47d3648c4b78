"""Occupational choice with experience (Keane and Wolpin, 1994).

    V_t(s) = E max over k of {R_k(s, e_k) + beta V_{t+1}(s + a year in k)}

Each year a person sees four shocks, and then takes a blue-collar job, a white-collar job, a year of
school or a year at home. The choice is a stage without states, so the shocks never enter a table.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import econjax as ej

BLUE_COLLAR, WHITE_COLLAR, SCHOOL, HOME = range(4)


def parameters() -> dict[str, Any]:
    """Money is in thousands a year."""
    return {
        "discount_factor": 0.95,
        # A row for each job: constant, schooling, blue-collar years and their square, then white-collar.
        "skill_prices": [[2.30, 0.04, 0.033, -0.0005, 0.0, 0.0], [1.45, 0.08, 0.022, -0.0005, 0.067, -0.001]],
        "school_value": 8.0,
        "tuition": 5.0,
        "return_cost": 15.0,
        "home_value": 14.5,
        "shock_sd": [0.4, 0.5, 6.0, 6.0],
    }


def log_wages(schooling: Array, blue_years: Array, white_years: Array, skill_prices: Array) -> Array:
    return skill_prices @ jnp.array([1, schooling, blue_years, blue_years**2, white_years, white_years**2])


def school_payoff(
    schooling: Array, enrolled: Array, school_value: Array, tuition: Array, return_cost: Array
) -> Array:
    return school_value - tuition * (schooling >= 12) - return_cost * (1 - enrolled)


def shocks(e_blue: Array, e_white: Array, e_school: Array, e_home: Array, shock_sd: Array) -> Array:
    return shock_sd * jnp.array([e_blue, e_white, e_school, e_home])


def payoff(
    activity: Array, log_wages: Array, school_payoff: Array, home_value: Array, shocks: Array
) -> Array:
    wages = jnp.exp(log_wages + shocks[:2])
    return jnp.array([*wages, school_payoff + shocks[SCHOOL], home_value + shocks[HOME]])[activity]


def build(ages: range = range(16, 41), max_schooling: int = 18, n_nodes: int = 3) -> ej.Model:
    """People start with ten years of school, enrolled, and with no experience."""
    most = len(ages) - 1  # nobody has more years than this, so capping experience there changes nothing
    years = ej.Discrete(np.arange(most + 1))
    draw = ej.Stage(
        name="draw",
        states={
            "enrolled": ej.Discrete([0, 1]),
            "schooling": ej.Discrete(np.arange(10, max_schooling + 1)),
            "blue_years": years,
            "white_years": years,
        },
        shocks=dict.fromkeys(["e_blue", "e_white", "e_school", "e_home"], ej.normal(n_nodes)),
    )
    choose = ej.Stage(
        name="choose",
        choices={"activity": ej.Discrete([BLUE_COLLAR, WHITE_COLLAR, SCHOOL, HOME])},
        feasible=lambda next_schooling: next_schooling <= max_schooling,
        reward=payoff,
        next={
            "enrolled": lambda activity: activity == SCHOOL,
            "schooling": lambda schooling, activity: schooling + (activity == SCHOOL),
            "blue_years": lambda blue_years, activity: jnp.minimum(
                blue_years + (activity == BLUE_COLLAR), most
            ),
            "white_years": lambda white_years, activity: jnp.minimum(
                white_years + (activity == WHITE_COLLAR), most
            ),
        },
        discount="discount_factor",
    )
    return ej.Model(draw, choose, functions=[log_wages, school_payoff, shocks], ages=ages)
