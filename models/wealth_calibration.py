"""Fits patience and risk aversion in `buffer_stock` to US wealth by age.

    python -m econjax.models.wealth_calibration
    python -m econjax.models.wealth_calibration --moments wealth.csv --column log_ratio --life-table table.csv

The moment is the log of the typical ratio of wealth to permanent income. In the data that is the mean of
the log ratio. The model's households differ far less, and some hold nothing, so theirs is the log of the
mean. The model has no bequests, houses or medical costs, so it is fitted to working ages only.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from econjax.models import buffer_stock

import econjax as ej

AGES, RETIREMENT_AGE = range(25, 91), 65
FREE = {"discount_factor": (0.7, 1.1), "risk_aversion": (1.1, 15.0)}

# The Federal Reserve Board's Survey of Consumer Finances, 1995-2019, all households pooled. Tabulated by
# Mateo Velasquez-Giraldo (Mv77/SCF-IncWealthDist), and published in econ-ark 0.17.2 as `lnNrmWealth`.
SURVEY = pd.DataFrame(
    {
        "log_ratio": [-0.544, -0.272, -0.013, 0.303, 0.547, 0.742, 1.008],
        "deviation": [1.517, 1.513, 1.581, 1.549, 1.552, 1.594, 1.620],
        "records": [11453, 14189, 18305, 21454, 23327, 24712, 22769],
    },
    index=["26-30", "31-35", "36-40", "41-45", "46-50", "51-55", "56-60"],
)
# The survey holds five imputed records for each household. Its sampling design is ignored.
SURVEY_ERRORS = SURVEY.deviation / np.sqrt(SURVEY.records / 5)


def calibrate(targets: Any, standard_errors: Any = None, survival: Any = None) -> ej.MomentFit:
    """Fit log ratios by age or age group. Without `survival`, mortality is that of `buffer_stock`."""
    model, params = buffer_stock.build(AGES), buffer_stock.parameters(AGES, RETIREMENT_AGE)
    params |= {} if survival is None else {"survival": survival}

    def moments(params: dict[str, Any]) -> dict[str, Any]:
        people = ej.distribution(ej.solve(model, params), initial={"cash": 1.0})
        return {
            "log_ratio": jnp.log(jnp.maximum(people.mean("savings"), 1e-9))
        }  # nobody saves at the last age

    return ej.calibrate(moments, params, free=FREE, targets=targets, standard_errors=standard_errors)


def main(arguments: Sequence[str] | None = None) -> ej.MomentFit:
    parser = argparse.ArgumentParser(description="Fit patience and risk aversion to wealth by age.")
    add = parser.add_argument
    add("--moments", help="a CSV, Excel or Stata file by age or age group, in place of the survey's figures")
    add("--column", default="log_ratio", help="its column of log ratios of wealth to permanent income")
    add("--errors", help="its column of standard errors")
    add("--where", nargs="*", default=[], metavar="COLUMN=VALUE", help="the rows of it to keep")
    add("--last-age", type=int, default=60, help="the oldest age in it to fit")
    add("--life-table", help="a Social Security or Human Mortality Database life table")
    add("--year", type=int, help="the year to take from the life table")
    add("--plot", help="a file for the plot of model against data")
    options = parser.parse_args(arguments)
    if not all("=" in pair for pair in options.where):
        parser.error("--where takes pairs such as YEAR=2019")
    targets, errors = SURVEY.log_ratio, SURVEY_ERRORS
    try:
        if options.moments:
            columns = [options.column, *filter(None, [options.errors])]
            where, ages = (
                dict(pair.split("=", 1) for pair in options.where),
                range(AGES[0], options.last_age + 1),
            )
            table = ej.read_moments(options.moments, columns, where=where, ages=ages)
            targets, errors = table.iloc[:, 0], table.iloc[:, 1] if options.errors else None
        survival = ej.read_life_table(options.life_table, year=options.year) if options.life_table else None
        fit = calibrate(targets, errors, survival)
    except (ej.ModelError, OSError) as error:
        raise SystemExit(str(error)) from error
    print(fit, fit.moment_fit().to_string(), sep="\n\n")
    if options.plot:
        fit.plot().savefig(options.plot)
    return fit


if __name__ == "__main__":
    raise SystemExit(not main().converged)
