"""Every row of the table: what is timed, beside which peer, on which grids, and its target."""

from typing import Any

from benchmarks.harness import Case, Side, Target
from benchmarks.targets import ACCURATE, any_horizon, evaluations, faster, faster_and_smaller, sooner, within


def side(label: str, function: str, **arguments: Any) -> Side:
    """Arguments that are lists run in step, from the coarsest grid to the finest."""
    count = max((len(a) for a in arguments.values() if isinstance(a, list)), default=1)
    settings = [{n: a[i] if isinstance(a, list) else a for n, a in arguments.items()} for i in range(count)]
    return Side(label, function, settings)


def ours(function: str, **arguments: Any) -> Side:
    return side("econjax", f"runs.{function}", **arguments)


def ark(function: str, variant: str = "", **arguments: Any) -> Side:
    return side(f"econ-ark {variant}".strip(), f"peers.econ_ark.{function}", **arguments)


def sequence(function: str, **arguments: Any) -> Side:
    return side("sequence-jacobian", f"peers.sequence_space.{function}", **arguments)


def vmapped(function: str, **sizes: int) -> Side:
    return side("nested vmap", f"peers.nested_vmap.{function}", **sizes)


def case(name: str, target: Target | None, our_side: Side, *peers: Side, **options: bool) -> Case:
    return Case(name, our_side, peers, target, **options)


def interpolation(name: str, target: Target, gpu: bool = False, **arguments: Any) -> Case:
    libraries = ["JAX"] if gpu else ["JAX", "SciPy"]
    peers = (side(label, f"peers.interpolators.with_{label.lower()}", **arguments) for label in libraries)
    return case(f"interpolate/{name}", target, ours("grids.interpolation", **arguments), *peers, gpu=gpu)


def first_call(model: str, **arguments: int) -> Side:
    return ours("overheads.first_call", model=model, **arguments)


NUMBA = side("numba", "peers.numba_loop.life_cycle")
GRIDS = [
    case("benchmark_life_cycle/exhaustive", faster(2), ours("grids.life_cycle"), NUMBA),
    case("benchmark_life_cycle/monotone", faster(30), ours("grids.life_cycle", monotone=True), NUMBA),
    case(
        "work_and_save", faster_and_smaller(2, 20), ours("grids.work"), vmapped("work_and_save"), buffers=True
    ),
    case(
        "two_asset_grid",
        faster_and_smaller(2, 20),
        ours("grids.two_assets"),
        vmapped("two_asset_grid"),
        buffers=True,
    ),
    *(interpolation(f"{n}d", faster(2), dimensions=n, points=2**19) for n in range(1, 6)),
    case(
        "income_fluctuation_discrete",
        faster(2),
        ours("grids.income_fluctuation"),
        *(
            side(f"quantecon {name}", "peers.quant_econ.income_fluctuation", method=name)
            for name in ("pi", "mpi")
        ),
    ),
]

HOUSEHOLDS = [
    case(
        "buffer_stock",
        faster(3),
        ours("households.buffer", points=[24, 48, 96]),
        ark("buffer_stock", points=[24, 48, 72, 96, 128]),
        ark("buffer_stock", "numba, cubic", points=48, cubic=True, numba=True),
    ),
    case(
        "buffer_stock_infinite",
        faster(3),
        ours("households.buffer_infinite", points=[24, 32, 64]),
        ark("buffer_stock_infinite", points=[24, 48, 72, 96, 192]),
        ark("buffer_stock_infinite", "cubic", points=[16, 24, 32, 48], cubic=True),
    ),
    case(
        "portfolio_choice",
        faster(3),
        ours("households.portfolio", points=[20, 32, 64]),
        ark("portfolio_choice", points=[25, 50, 75, 100, 200], shares=11),
    ),
    case(
        "retirement",
        faster(2),
        ours("households.retire", points=[16, 32, 100]),
        side("dcegm", "peers.dc_egm.retirement", points=[100, 150, 200, 400]),
    ),
    case(
        "two_asset",
        faster(2),
        ours("households.two_assets", liquid=[30, 36], illiquid=[42, 50], refine=4),
        sequence("two_asset", liquid=[35, 50, 60, 70, 100], illiquid=[50, 70, 85, 100, 140]),
    ),
    *(
        case(
            f"aiyagari/{name}",
            faster(2),
            ours(f"economies.{name}", points=[16, 16, 20, 20, 30], refine=[7, 8, 7, 8, 8]),
            sequence(name, points=[100, 120, 150, 180, 200, 300]),
        )
        for name in ("household", "equilibrium", "jacobians")
    ),
    case(
        "aiyagari/transition",
        faster(2),
        ours("economies.transition", points=[40, 48, 56, 64, 72, 96], refine=1, residual=2e-4),
        sequence("transition", points=[40, 45, 50, 55, 60, 65, 70, 100], residual=2e-4),
        sequence("transition", points=[40, 45, 50, 55, 60, 65, 70, 100], residual=1e-5)._replace(
            label="sequence-jacobian, tighter"
        ),
    ),
    *(
        case(
            f"simulate/{n}",
            faster(10),
            ours("households.simulation", points=[100, 200], people=n),
            ark("simulation", points=200, people=n)._replace(once=n > 10**5),
        )
        for n in (10**4, 10**6)
    ),
    case(
        "aggregate",
        None,
        ours("risk.totals", scale=0.01),
        side("NumPy", "runs.risk.totals", scale=0.01, numpy=True),
    ),
]

ESTIMATION = [
    case(
        "gradient",
        evaluations(5),
        ours("estimation.loss", points=200, gradient=True),
        side("the loss", "runs.estimation.loss", points=200, gradient=False),
    ),
    case(
        "calibrate",
        sooner(10),
        ours("estimation.calibration", points=200),
        ark("calibration", points=96, people=10_000)._replace(once=True),
        cold=True,
    ),
    case(
        "negative_binomial",
        faster(2),
        ours("estimation.regression", rows=10**6),
        side("statsmodels", "peers.stats_models.negative_binomial", rows=10**6, method="bfgs")._replace(
            once=True
        ),
    ),
    case(
        "batch",
        None,
        ours("estimation.batch", points=48, sets=256, vectorised=True),
        side("a loop", "runs.estimation.batch", points=48, sets=256, vectorised=False),
    ),
    case(
        "coverage",
        ACCURATE,
        ours("estimation.coverage", points=200, samples=150, people=20_000),
        warm=False,
    ),
]

ANY_HORIZON: dict[str, dict[str, int]] = {
    "benchmark_life_cycle": {"n_assets": 500},
    "buffer_stock": {},
    "portfolio_choice": {},
    "retirement": {},
    "two_asset_grid": {"n_liquid": 20, "n_illiquid": 16},
    "work_and_save": {"n_assets": 200},
}
OWN_HORIZON = [
    "aiyagari",
    "buffer_stock_infinite",
    "bus_engine",
    "durables",
    "housing",
    "income_fluctuation_discrete",
    "job_search",
    "medical_expenses",
    "occupational_choice",
    "olg",
    "sovereign_default",
    "two_asset",
]
OVERHEADS = [
    case("python_overhead", within(1), ours("overheads.tiny")),
    *(
        case(
            f"first_call/{model}",
            any_horizon(5),
            first_call(model, ages=20, **sizes),
            first_call(model, ages=200, **sizes)._replace(label="200 ages"),
            cold=True,
        )
        for model, sizes in ANY_HORIZON.items()
    ),
    *(case(f"first_call/{model}", within(5000), first_call(model), warm=False) for model in OWN_HORIZON),
]


def searched(
    name: str, target: Target, function: str, peer: str, monotone: bool = False, **sizes: int
) -> Case:
    method = {"monotone": True} if monotone else {}
    return case(name, target, ours(f"grids.{function}", **method, **sizes), vmapped(peer, **sizes), gpu=True)


LARGE: dict[str, Any] = {
    "n_liquid": 128,
    "n_illiquid": 128,
    "n_income": 16,
    "n_consumption": 64,
    "n_deposit": 64,
}
GPU = [
    searched("benchmark_life_cycle/1500", within(3), "life_cycle", "life_cycle", n_assets=1500),
    searched("benchmark_life_cycle/15000", within(190), "life_cycle", "life_cycle", n_assets=15_000),
    searched(
        "benchmark_life_cycle/15000_monotone", within(5), "life_cycle", "life_cycle", True, n_assets=15_000
    ),
    searched("work_and_save/500", within(4), "work", "work_and_save", n_assets=500, n_consumption=500),
    searched("work_and_save/2000", within(10), "work", "work_and_save", n_assets=2000, n_consumption=2000),
    case("work_and_save/egm", within(6), ours("grids.work", n_consumption=None), gpu=True),
    searched("two_asset_grid", within(50, 200), "two_assets", "two_asset_grid", **LARGE),
    case("simulate", within(100, 2000), ours("grids.simulation", people=10**6), gpu=True),
    case("first_call", within(2000), first_call("work_and_save"), warm=False, gpu=True),
    *(
        interpolation(
            f"{n}d_{order}", faster(factor), True, dimensions=n, points=2**24, ordered=order == "sorted"
        )
        for order, factor in {"random": 4, "sorted": 10}.items()
        for n in range(1, 6)
    ),
    *(
        case(
            f"benchmark_life_cycle/{states}_states",
            faster(30),
            ours("grids.life_cycle", n_assets=states // 15),
            ours("grids.life_cycle", n_assets=states // 15)._replace(label="econjax on the CPU", on_cpu=True),
            gpu=True,
        )
        for states in (75_000, 175_000)
    ),
    case(
        "batch",
        faster(20),
        ours("estimation.batch", points=200, sets=256, vectorised=True),
        side("a loop", "runs.estimation.batch", points=200, sets=256, vectorised=False),
        gpu=True,
    ),
    case("aggregate", within(3000, 8000), ours("risk.totals", scale=1.0), gpu=True),
]

CASES = [*GRIDS, *HOUSEHOLDS, *ESTIMATION, *OVERHEADS, *(row._replace(name=f"gpu/{row.name}") for row in GPU)]
