"""The buffer-stock model with no last age and no retirement: the same stages as `buffer_stock`."""

from typing import Any

from econjax.models import buffer_stock

import econjax as ej


def parameters() -> dict[str, Any]:
    return buffer_stock.income_risk() | {
        "risk_aversion": 2.0,
        "discount_factor": 0.96,
        "gross_return": 1.03,
        "income_growth": 1.02,
        "survival": 0.99,
    }


def build(n_points: int = 200, top: float = 200.0) -> ej.Model:
    grid = ej.log_grid(0, top, n_points, pivot=0.2)
    functions = {"growth": lambda income_growth, permanent: income_growth * permanent, "income": "transitory"}
    return ej.Model(
        buffer_stock.consume(grid), buffer_stock.earn(grid), functions=functions, survival="survival"
    )
