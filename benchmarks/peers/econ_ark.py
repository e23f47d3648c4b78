"""econ-ark's consumer types, given the reference's own shocks."""

from typing import Any

import numpy as np
from HARK.ConsumptionSaving.ConsIndShockModel import IndShockConsumerType
from HARK.ConsumptionSaving.ConsIndShockModelFast import IndShockConsumerTypeFast
from HARK.ConsumptionSaving.ConsPortfolioModel import PortfolioConsumerType
from HARK.distributions import DiscreteDistribution, DiscreteDistributionLabeled, combine_indep_dstns
from scipy.optimize import minimize

from benchmarks import problems
from benchmarks.accuracy import Reference, Values, nudged
from benchmarks.worker import Run


def _shock(p: Values, name: str) -> Any:
    return DiscreteDistribution(np.array(p[f"{name}_probabilities"]), np.array(p[f"{name}_nodes"]))


def _agent(kind: Any, p: Values, points: int, top: float, built: Values | None = None, **options: Any) -> Any:
    moves = p.get("n_periods", 2) - 1
    both = combine_indep_dstns(_shock(p, "permanent"), _shock(p, "transitory"))
    shocks = [
        (both.pmv, both.atoms) if t + 1 < p.get("retirement_age", 2) else (np.ones(1), np.ones((2, 1)))
        for t in range(moves)
    ]
    built = (built or {}) | {
        "IncShkDstn": [
            DiscreteDistributionLabeled(*shock, var_names=["PermShk", "TranShk"], seed=t)
            for t, shock in enumerate(shocks)
        ],
        "PermShkDstn": [DiscreteDistribution(pmv, atoms[0]) for pmv, atoms in shocks],
        "TranShkDstn": [DiscreteDistribution(pmv, atoms[1]) for pmv, atoms in shocks],
    }
    return kind(
        constructors=dict.fromkeys(built),
        cycles=int("n_periods" in p),
        T_cycle=moves,
        CRRA=p["risk_aversion"],
        DiscFac=p["discount_factor"],
        Rfree=[p["gross_return"]] * moves,
        LivPrb=np.atleast_1d(p["survival"]).tolist(),
        PermGroFac=np.atleast_1d(p["income_growth"]).tolist(),
        aXtraCount=points,
        aXtraMax=top,
        quiet=True,
        verbose=0,
        **built,
        **options,
    )


def _solved(agent: Any, p: Values) -> Any:
    agent.assign_parameters(DiscFac=p["discount_factor"], CRRA=p["risk_aversion"])
    agent.solve()
    return agent.solution


def _table(solution: Any, policy: str, at: Values) -> list[Any]:
    return [getattr(solution[age], policy)(np.array(at["cash"])) for age in at["age"]]


def buffer_stock(points: int, cubic: bool = False, numba: bool = False) -> Run:
    ref = Reference("buffer_stock")
    kind = IndShockConsumerTypeFast if numba else IndShockConsumerType
    agent = _agent(kind, ref.p, points, 30, CubicBool=cubic)
    return Run(
        lambda nudge: _solved(agent, nudged(ref.p, nudge)),
        lambda solution: ref.error(consumption=_table(solution, "cFunc", ref.at)),
    )


def buffer_stock_infinite(points: int, cubic: bool = False, numba: bool = False) -> Run:
    ref = Reference("buffer_stock_infinite")
    kind = IndShockConsumerTypeFast if numba else IndShockConsumerType
    agent = _agent(kind, ref.p, points, 30, CubicBool=cubic, tolerance=problems.STATIONARY_TOLERANCE)
    agent.check_conditions()
    return Run(
        lambda nudge: _solved(agent, nudged(ref.p, nudge))[0].cFunc,
        lambda consumption: problems.stationary_error(ref, consumption),
    )


def portfolio_choice(points: int, shares: int) -> Run:
    ref = Reference("portfolio_choice")
    risky = {"RiskyDstn": _shock(ref.p, "risky_return")}
    agent = _agent(PortfolioConsumerType, ref.p, points, 100, risky, ShareCount=shares, aXtraNestFac=2)
    return Run(
        lambda nudge: _solved(agent, nudged(ref.p, nudge)),
        lambda solution: ref.error(
            consumption=_table(solution, "cFuncAdj", ref.at),
            risky_share=_table(solution, "ShareFuncAdj", ref.at),
        ),
    )


class _Cohort(IndShockConsumerType):
    """People who start with the reference's cash. Death is independent of wealth, so none is drawn."""

    def sim_death(self) -> Any:
        return np.zeros(self.AgentCount, bool)

    def get_states(self) -> None:
        super().get_states()
        if self.t_sim == 0:
            self.state_now["mNrm"] = self.initial_cash.draw(self.AgentCount)

    def mean_savings(self) -> Any:
        self.initial_cash.reset()
        self.initialize_sim()
        self.simulate()
        return self.history["aNrm"].mean(1)


def _cohort(p: Values, points: int, people: int) -> _Cohort:
    options = {"AgentCount": people, "T_sim": p["n_periods"] - 1, "initial_cash": _shock(p, "initial_cash")}
    cohort = _agent(_Cohort, p, points, 30, **options)
    cohort.track_vars = ["aNrm"]
    return cohort


def simulation(points: int, people: int) -> Run:
    ref = Reference("buffer_stock")
    cohort = _cohort(ref.p, points, people)
    _solved(cohort, ref.p)
    return Run(lambda _: cohort.mean_savings(), lambda means: problems.profile_error(ref, means, people))


def calibration(points: int, people: int) -> Run:
    ref = Reference("buffer_stock")
    cohort, targets = _cohort(ref.p, points, people), np.array(ref.expected["mean_assets"])

    def loss(point: Any) -> float:
        _solved(cohort, dict(zip(problems.START, point, strict=True)))
        return np.sum((cohort.mean_savings()[ref.at["profile_age"]] / targets - 1) ** 2)

    def call(_: float) -> Values:
        start, bounds = list(problems.START.values()), list(problems.BOUNDS.values())
        found = minimize(loss, start, method="Nelder-Mead", bounds=bounds, options={"xatol": 1e-3})
        return dict(zip(problems.START, found.x, strict=True))

    return problems.fitted(ref, call)
