"""Reference models whose grids are part of the statement."""

from typing import Any

from econjax.models import benchmark_life_cycle, income_fluctuation_discrete, two_asset_grid, work_and_save

import econjax as ej

Values = dict[str, Any]


def _on_nodes(solution: ej.Solution, name: str, **positions: list[int]) -> Any:
    return solution.to_xarray()[name].isel(positions).transpose(*positions).to_numpy()


def life_cycle(p: Values, at: Values) -> Values:
    model = benchmark_life_cycle.build(
        p["n_periods"], p["n_assets"], p["n_income"], p["asset_min"], p["asset_max"], monotone=True
    )
    solution = ej.solve(model, p)
    nodes = {"age": at["age"], "assets": at["asset_index"], "log_income": at["income_index"]}
    return {
        "value": _on_nodes(solution, "value", **nodes),
        "next_assets": _on_nodes(solution, "savings", **nodes),
    }


def work(p: Values, at: Values) -> Values:
    solution = ej.solve(work_and_save.build(p["n_assets"], p["n_consumption"], p["n_income"], p["n_ages"]), p)
    return {
        "value": _on_nodes(
            solution, "value", age=at["age"], log_wage=at["income_index"], assets=at["asset_index"]
        )
    }


def two_assets(p: Values, at: Values) -> Values:
    sizes = {
        name: p[name]
        for name in ("n_liquid", "n_illiquid", "n_income", "n_consumption", "n_deposit", "n_ages")
    }
    solution = ej.solve(two_asset_grid.build(**sizes), p)
    nodes = {"log_income": at["income_index"], "liquid": at["liquid_index"], "illiquid": at["illiquid_index"]}
    return {"value": _on_nodes(solution, "value", age=at["age"], **nodes)}


def income_fluctuation(p: Values, at: Values) -> Values:
    solution = ej.solve(
        income_fluctuation_discrete.build(p["n_assets"], p["asset_min"], p["asset_max"]), p, tolerance=1e-10
    )
    nodes = {"assets": at["asset_index"], "income": at["income_index"]}
    return {
        "value": _on_nodes(solution, "value", **nodes),
        "next_assets": _on_nodes(solution, "savings", **nodes),
        "stationary_mean_assets": ej.distribution(solution).mean("assets"),
    }


SOLVERS = {
    "benchmark_life_cycle": life_cycle,
    "work_and_save": work,
    "two_asset_grid": two_assets,
    "income_fluctuation_discrete": income_fluctuation,
}
