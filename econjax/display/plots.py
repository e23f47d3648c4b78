"""Policies, choice regions, age profiles and histograms, each on one pair of axes."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from econjax.display.tables import as_text

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def _labelled(ax: "Axes | None", x: Any, y: Any, title: str = "") -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6, 3.8), layout="constrained")[1]
    ax.set_xlabel(str(x), **_PLAIN)
    ax.set_ylabel(str(y), **_PLAIN)
    if title:
        ax.set_title(textwrap.fill(title, 60), fontsize="medium", **_PLAIN)
    return ax


def _legend(ax: "Axes", title: Any = None, **options: Any) -> None:
    legend = ax.legend(title=title, fontsize="small", **options)
    for text in (legend.get_title(), *legend.get_texts()):
        text.set(**_PLAIN)


def _whole_ticks(axis: Any, labels: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    if np.array_equal(labels, np.round(labels)):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def plot_lines(section: "xarray.DataArray", x: str, ax: "Axes | None" = None) -> "Axes":
    """A line along the coordinate `x` for each label of the first dimension, if it has labels."""
    across = section.dims[0]
    ax = _labelled(ax, x, section.name, section.attrs["title"])
    for line in section:
        ax.plot(line[x], line, label=as_text(line[across].values) if across in section.coords else None)
    _whole_ticks(ax.xaxis, section[x])
    if across in section.coords:
        _legend(ax, across)
    return ax


def plot_regions(section: "xarray.DataArray", x: str, ax: "Axes | None" = None) -> "Axes":
    """A map over `x` and the first dimension: a colour for each of `attrs["options"]`, or else a scale."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    y, options = section.dims[0], section.attrs.get("options")
    ax = _labelled(ax, x, y, section.attrs["title"])
    mesh = section[x].values, section[y].broadcast_like(section).values
    _whole_ticks(ax.xaxis, mesh[0])
    _whole_ticks(ax.yaxis, mesh[1])
    if options is None:
        image = ax.pcolormesh(*mesh, np.ma.masked_invalid(section), shading="nearest", rasterized=True)
        ax.figure.colorbar(image, ax=ax).set_label(str(section.name), **_PLAIN)
        return ax
    colours = colormaps["viridis"](np.linspace(0.25, 0.9, len(options)))
    positions = np.ma.array(np.abs(section.values[..., None] - options).argmin(-1), mask=section.isnull())
    limits: dict[str, Any] = {"vmin": -0.5, "vmax": len(options) - 0.5}
    ax.pcolormesh(
        *mesh, positions, cmap=ListedColormap(colours), shading="nearest", rasterized=True, **limits
    )
    patches = [Patch(color=colours[k], label=as_text(options[k])) for k in np.unique(positions.compressed())]
    _legend(ax, section.name, handles=patches, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_profile(
    mean: "xarray.DataArray",
    quantiles: "xarray.DataArray | None",
    ax: "Axes | None" = None,
    label: str | None = None,
) -> "Axes":
    """A mean, with a band between each pair of outer quantiles. An odd one in the middle is dashed."""
    ages = mean[mean.dims[0]]
    ax = _labelled(ax, ages.name, mean.name)
    colour = ax.plot(ages, mean, label=label or "mean")[0].get_color()
    _whole_ticks(ax.xaxis, ages)
    hidden = "_" * bool(label)  # a legend that compares populations names only their means
    levels = [] if quantiles is None else [(100 * q["quantile"].item(), q) for q in quantiles.T]
    for k, ((p, lower), (q, upper)) in enumerate(
        zip(levels[: (len(levels) + 1) // 2], levels[::-1], strict=False)
    ):
        if lower is upper:
            ax.plot(ages, lower, "--", color=colour, label=hidden + ("median" if p == 50 else f"{p:g}%"))
        else:
            shade = min(0.15 + 0.08 * k, 0.4)
            ax.fill_between(
                ages, lower, upper, color=colour, alpha=shade, lw=0, label=f"{hidden}{p:g}% to {q:g}%"
            )
    if label or levels:
        _legend(ax)
    return ax


def plot_errors(errors: "xarray.DataArray", along: str, ax: "Axes | None" = None) -> "Axes":
    """The largest and the mean error over all other dimensions, on a log scale that leaves out zeros."""
    ax, others = _labelled(ax, along, f"error in {errors.name}"), [dim for dim in errors.dims if dim != along]
    for label, line in {"largest": errors.max(others), "mean": errors.mean(others)}.items():
        ax.semilogy(errors[along], line.where(line > 0), label=label)
    _whole_ticks(ax.xaxis, errors[along])
    _legend(ax)
    return ax


def plot_histogram(sample: "xarray.DataArray", ax: "Axes | None" = None, label: str | None = None) -> "Axes":
    """The shares of a few distinct values, or else a density, from equally likely values."""
    values, counts = np.unique(sample, return_counts=True)
    shares, few = counts / sample.size, len(values) <= 12
    ax = _labelled(ax, sample.name, "share of people" if few else "density", sample.attrs["title"])
    if few:
        ax.bar(values, shares, 0.6 * min(np.diff(values), default=1), alpha=0.6, label=label)
        ax.set_xticks(values, [f"{value:.3g}" for value in values])
    else:
        # Edges lie halfway between values that occur, or a grid would make bins full and empty by turns.
        gaps = np.convolve(np.pad(values, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
        even = np.linspace(gaps[0], np.quantile(sample, 0.995), 41)
        edges = np.unique(gaps[np.abs(gaps[:, None] - even).argmin(0)])
        edges = edges if len(edges) > 1 else gaps
        ax.stairs(
            np.histogram(values, edges, weights=shares)[0] / np.diff(edges),
            edges,
            fill=True,
            alpha=0.6,
            label=label,
        )
    if label:
        _legend(ax)
    return ax
