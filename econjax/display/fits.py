"""Model against data."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def plot_moments(table: "pd.DataFrame", title: str = "") -> "Figure":
    """One panel for each moment, with the targets' 95% intervals where they are known.

    `table` has the columns moment, position, by_age, target, standard_error and model.
    """
    import matplotlib.pyplot as plt
    from matplotlib.ticker import MaxNLocator

    panels = table.groupby("moment", sort=False)
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = plt.figure(figsize=(4.5 * columns, 3.5 * rows), layout="constrained")
    for number, (name, panel) in enumerate(panels, start=1):
        panel = panel.sort_values("position")
        axes = figure.add_subplot(rows, columns, number)
        interval = 1.96 * panel.standard_error if panel.standard_error.notna().any() else None
        axes.errorbar(panel.position, panel.target, interval, fmt="o", color="black", label="data")
        axes.plot(panel.position, panel.model, marker="x", label="model")
        axes.set_title(str(name), parse_math=False, usetex=False)
        if panel.by_age.any() or len(panel) > 1:
            axes.set_xlabel("age" if panel.by_age.any() else "entry")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            axes.set_xticks([])
    figure.axes[0].legend()
    if title:
        figure.suptitle(title, parse_math=False, usetex=False)
    return figure
