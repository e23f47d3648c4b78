"""Curves over dates, ages or cohorts, and matrices of derivatives."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _panels(titles: list[Any]) -> tuple["Figure", Iterator["Axes"]]:
    import matplotlib.pyplot as plt

    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    figure = plt.figure(figsize=(4.2 * columns, 2.8 * rows), layout="constrained")
    for number, title in enumerate(titles, start=1):
        figure.add_subplot(rows, columns, number).set_title(str(title), parse_math=False, usetex=False)
    return figure, iter(figure.axes)


def plot_curves(curves: "xarray.Dataset", levels: Mapping[str, float] | None = None) -> "Figure":
    """One panel for each variable, along its first dimension and with a line for each label of a second.

    A dashed line marks the variable's entry in `levels`.
    """
    figure, panels = _panels(list(curves))
    for (name, curve), axes in zip(curves.items(), panels, strict=True):
        along, *across = curve.dims
        lines = axes.plot(curve[along], curve)
        axes.set_xlabel(str(along))
        if across:
            axes.legend(lines, map(str, curve[across[0]].values), title=across[0], fontsize="small")
        if levels and name in levels:
            axes.axhline(levels[str(name)], color="grey", linestyle="--", linewidth=1)
    return figure
