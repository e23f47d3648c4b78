"""The risk job of `benchmarks.risk_job`, through `ej.aggregate` or a NumPy loop."""

from benchmarks import risk_job
from benchmarks.accuracy import distance
from benchmarks.worker import Run


def totals(scale: float, numpy: bool = False, **sizes: int) -> Run:
    job, solve = risk_job.build(scale, **sizes), risk_job.with_numpy if numpy else risk_job.with_econjax
    few = job._replace(scenarios={name: values[:100] for name, values in job.scenarios.items()})
    return Run(
        lambda nudge: solve(job._replace(params=job.params | {"strike": job.params["strike"] + nudge})),
        lambda found: distance(found[:100], risk_job.with_numpy(few), atol=1e-8),
    )
