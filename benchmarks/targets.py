"""The kinds of goal that a case may have."""

from benchmarks.harness import Result, Target, seconds

ACCURATE = Target("within tolerance", lambda ours, _: True, needs_peer=False)


def faster(factor: float) -> Target:
    return Target(f"{factor:g}x", lambda ours, peer: seconds(peer) >= factor * seconds(ours))


def sooner(factor: float) -> Target:
    return Target(
        f"{factor:g}x on the first call", lambda ours, peer: peer["first"] >= factor * ours["first"]
    )


def faster_and_smaller(factor: float, saving: float) -> Target:
    return Target(
        f"{factor:g}x, in 1/{saving:g} of the memory",
        lambda ours, peer: faster(factor).met(ours, peer) and saving * ours["memory"] <= peer["memory"],
    )


def evaluations(count: int) -> Target:
    return Target(f"at most {count} evaluations", faster(1 / count).met)


def within(milliseconds: float, megabytes: float | None = None) -> Target:
    return Target(
        f"{milliseconds:,g} ms" + (f", in {megabytes:,g} MB" if megabytes else ""),
        lambda ours, _: (
            1e3 * seconds(ours) <= milliseconds and (not megabytes or ours["memory"] <= 1e6 * megabytes)
        ),
        needs_peer=False,
    )


def any_horizon(limit: float) -> Target:
    """A quick first call, whose part that a warm call does not repeat hardly grows with the ages."""

    def met(ours: Result, longer: Result) -> bool:
        return ours["first"] <= limit and longer["first"] - longer["warm"] <= 1.25 * (
            ours["first"] - ours["warm"]
        )

    return Target(f"first call {limit:g} s, and the same for 200 ages", met)
