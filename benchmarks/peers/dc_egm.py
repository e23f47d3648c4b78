"""dcegm's own version of the retirement model, compiled, with the reference's wages and shocks."""

from typing import Any

import dcegm
import jax
import jax.numpy as jnp
import numpy as np
from dcegm.toy_models import cons_ret_model_dcegm_paper as paper

from benchmarks.accuracy import Reference, nudged
from benchmarks.worker import Run

jax.config.update("jax_enable_x64", True)


def retirement(points: int, pivot: float = 20.0) -> Run:
    ref = Reference("retirement")
    p = ref.p["stochastic"]

    def budget(
        period: Any,
        lagged_choice: Any,
        asset_end_of_previous_period: Any,
        income_shock_previous_period: Any,
        params: Any,
    ) -> Any:
        income = (1 - lagged_choice) * jnp.array(p["wage"])[period - 1] * income_shock_previous_period
        return jnp.maximum((1 + params["interest_rate"]) * asset_end_of_previous_period + income, 1e-6)

    model = dcegm.setup_model(
        model_config={
            "n_periods": p["n_periods"],
            "choices": [0, 1],
            "continuous_states": {"assets_end_of_period": jnp.geomspace(pivot, 80 + pivot, points) - pivot},
            "n_quad_points": len(p["income_nodes"]),
        },
        model_specs={"n_choices": 2},
        utility_functions=paper.create_utility_function_dict(),
        utility_functions_final_period=paper.create_final_period_utility_function_dict(),
        budget_constraint=budget,
        state_space_functions=paper.create_state_space_function_dict(),
    )
    model.income_shock_draws_unscaled = np.array(p["income_nodes"])
    model.income_shock_weights = np.array(p["income_probabilities"])
    solve = model.get_solve_func()
    params = {
        "discount_factor": p["discount_factor"],
        "rho": p["risk_aversion"],
        "delta": p["work_disutility"],
        "interest_rate": p["gross_return"] - 1,
        "taste_shock_scale": p["taste_shock_scale"],
        "income_shock_mean": 0.0,
        "income_shock_std": 1.0,
    }

    def call(nudge: float) -> Any:
        solved = solve(nudged(params, nudge))
        return solved, solved.value

    def error(result: Any) -> float:
        age, cash = np.meshgrid(ref.at["stochastic_age"], ref.at["stochastic_cash"], indexing="ij")
        states = {"period": age.ravel(), "assets_begin_of_period": cash.ravel()}
        states["lagged_choice"] = 0 * age.ravel()
        work, retire = result[0].choice_policies_for_states(states).T.reshape(2, *age.shape)
        odds = result[0].choice_probabilities_for_states(states)[:, 1].reshape(age.shape)
        return ref.error(
            stochastic_consumption_work=work,
            stochastic_consumption_retire=retire,
            stochastic_retirement_probability=odds,
        )

    return Run(call, error)
