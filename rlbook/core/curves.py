"""Curves with a confidence band over seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from rlbook.core.plot_style import escape_text, figure, label_axes
from rlbook.core.settings import Count, check

MAX_POINT_COUNT = 600
"""About one point for each pixel of a plot's width. More would only slow the drawing."""


@runtime_checkable
class HistoryLike(Protocol):
    """The attributes of a `History` that a learning curve reads."""

    total_steps: int

    def __len__(self) -> int: ...
    @property
    def returns(self) -> np.ndarray: ...
    @property
    def lengths(self) -> np.ndarray: ...
    @property
    def steps(self) -> np.ndarray: ...
    @property
    def metrics(self) -> Mapping[str, tuple[np.ndarray, np.ndarray]]: ...


@runtime_checkable
class ComparisonLike(Protocol):
    """The attribute of a `Comparison` that a learning curve reads."""

    histories: dict[Any, Any]


Runs = HistoryLike | Sequence[HistoryLike]
Curve = tuple[np.ndarray, np.ndarray]


def band(
    x: ArrayLike | None,
    runs: ArrayLike | Mapping[Any, ArrayLike],
    *,
    label: object = None,
    color: Any = None,
    smooth: int = 1,
    xlabel: str | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean of several runs with its 95 % bootstrap confidence interval.

    Args:
        x: Shape (points,), or None for 1, 2, 3, …
        runs: Shape (seeds, points), or (points,) for one run, or a dict of such arrays by label.
        label: Legend entry, if `runs` is not a dict.
        color: A Matplotlib color.
        smooth: Window of the trailing moving average that is applied to each run.
        xlabel: Label of the x axis.
        ylabel: Label of the y axis.
        title: Title of the axes.
        ax: Axes to draw on; by default a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the runs differ in length from each other or from `x`.
    """
    smooth = check("smooth", smooth, Count)
    groups = runs if isinstance(runs, Mapping) else {label: runs}
    tables = {name: _validate_runs(x, group) for name, group in groups.items()}
    ax = ax or figure()
    for name, (positions, table) in tables.items():
        _draw_band(ax, positions, _compute_moving_average(table.T, smooth).T, name, color)
    return label_axes(ax, xlabel=xlabel, ylabel=ylabel, title=title)


def learning_curves(
    runs: Runs | Mapping[Any, Runs] | ComparisonLike,
    *,
    x: Literal["steps", "episodes"] = "steps",
    metric: str = "return",
    smooth: int | None = None,
    target: float | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a training metric: the mean over seeds, with its 95 % confidence interval.

    The mean covers the interval that all seeds have in common. Much longer runs continue as thin
    lines, because a mean over only those would have selection bias.

    Args:
        runs: A history, a list with one for each seed, a dict of either by name, or a comparison.
        x: The unit of the x axis.
        metric: "return", "length", or a name in `history.metrics` such as "loss" or "evaluation".
        smooth: Window of the trailing moving average; by default it grows with the run length.
        target: A value to mark with a dashed line.
        ylabel: Label of the y axis; by default the metric's name.
        title: Title of the axes.
        ax: Axes to draw on; by default a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If a history has no episodes or lacks `metric`.
        TypeError: If `runs` contains something other than histories.
    """
    x = check("x", x, Literal["steps", "episodes"])
    smooth = check("smooth", smooth, Count | None)
    histories = _group_by_name(runs)
    groups = {
        name: [_extract_curve(h, x, metric) for h in group] for name, group in histories.items()
    }
    sizes = [len(values) for curves in groups.values() for _, values in curves]
    if smooth is None:
        median_size = int(np.median(sizes))
        smooth = 1 if median_size <= 50 or metric == "evaluation" else math.isqrt(median_size // 2)

    ax = ax or figure()
    for name, curves in groups.items():
        smoothed = [(xs, _compute_moving_average(values, smooth)[:, 0]) for xs, values in curves]
        if x == "steps" and metric in ("return", "length"):
            curves = list(map(_merge_concurrent_episodes, curves, histories[name]))
            smoothed = list(map(_merge_concurrent_episodes, smoothed, histories[name]))
        grid = _make_common_grid([xs for xs, _ in curves])
        color = _draw_band(ax, grid, np.array([np.interp(grid, *c) for c in smoothed]), name)
        for xs, values in smoothed:
            if xs[-1] > 1.2 * grid[-1]:
                tail = np.linspace(grid[-1], xs[-1], MAX_POINT_COUNT // 2)
                ax.plot(tail, np.interp(tail, xs, values), color=color, lw=0.7, alpha=0.5)
        if len(sizes) == 1 and smooth > 1:
            indices = _subsample_indices(len(curves[0][0]))
            ax.plot(*(part[indices] for part in curves[0]), color=color, lw=0.7, alpha=0.25)
    if target is not None:
        ax.axhline(target, color="0.4", lw=1, linestyle="--", zorder=1.5)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if ylabel is None:
        names = {"return": "Return", "length": "Episode length", "evaluation": "Greedy return"}
        ylabel = names.get(metric, metric) + (f" (mean of last {smooth:,})" if smooth > 1 else "")
    return label_axes(ax, xlabel=x.capitalize(), ylabel=ylabel, title=title)


def _validate_runs(x: ArrayLike | None, runs: Any) -> Curve:
    try:
        table = np.atleast_2d(np.asarray(runs, dtype=float))
    except ValueError as error:
        raise ValueError("runs must be sequences of numbers, all of one length.") from error
    positions = np.arange(1, table.shape[-1] + 1) if x is None else np.asarray(x)
    if table.shape[1:] != positions.shape or not table.size:
        raise ValueError(f"runs needs shape (seeds, {positions.size}), not {np.shape(runs)}.")
    return positions, table


def _group_by_name(runs: Any) -> dict[Any, list[HistoryLike]]:
    if isinstance(runs, ComparisonLike):
        runs = {name: finished for name, finished in runs.histories.items() if finished}
    named = runs if isinstance(runs, Mapping) else {None: runs}
    groups = {n: list(g) if np.iterable(g) else [g] for n, g in named.items()}
    if not groups or not all(groups.values()):
        raise ValueError("There is nothing to plot: each name needs at least one history.")
    for group in groups.values():
        for run in group:
            if not isinstance(run, HistoryLike):
                raise TypeError(
                    f"Expected the History that `learn` returns, not a {type(run).__name__}. "
                    "For plain arrays, use viz.band."
                )
    return groups


def _extract_curve(history: HistoryLike, x: str, metric: str) -> Curve:
    """Return the x coordinates and the values of `metric`."""
    if metric in ("return", "length"):
        if not len(history):
            raise ValueError(f"No episode ended in {history.total_steps:,} steps. Train longer.")
        xs = history.steps if x == "steps" else np.arange(1, len(history) + 1)
        return xs, history.returns if metric == "return" else history.lengths
    if metric not in history.metrics:
        names = ["return", "length", *history.metrics]
        raise ValueError(f"This history has no metric {metric!r}, only {names}.")
    steps, values = history.metrics[metric]
    return steps if x == "steps" else np.searchsorted(history.steps, steps, "right"), values


def _merge_concurrent_episodes(curve: Curve, history: HistoryLike) -> Curve:
    """Average the episodes that parallel environments end together, which would plot as a step."""
    steps, values = curve
    # In a single environment, the interval between two episode ends is at least the later length.
    is_first = np.append(True, np.diff(steps) >= history.lengths[1:] / 2)
    group_index = np.cumsum(is_first) - 1
    means = np.bincount(group_index, values) / np.bincount(group_index)
    return steps[np.roll(is_first, -1)], means


def _compute_moving_average(columns: np.ndarray, window: int) -> np.ndarray:
    """Average each row with up to `window − 1` preceding rows."""
    table = pd.DataFrame(columns)
    return (table.rolling(window, min_periods=1).mean() if window > 1 else table).to_numpy(float)


def _make_common_grid(positions: list[np.ndarray]) -> np.ndarray:
    end = min(xs[-1] for xs in positions)
    start = min(end, max(xs[0] for xs in positions))
    points = np.unique(np.concatenate([xs[(start <= xs) & (xs <= end)] for xs in positions]))
    return points if len(points) <= MAX_POINT_COUNT else np.linspace(start, end, MAX_POINT_COUNT)


def _subsample_indices(size: int) -> np.ndarray:
    """Return evenly spaced indices, including the first and the last."""
    return np.linspace(0, size - 1, min(size, MAX_POINT_COUNT)).round().astype(int)


def _draw_band(ax: Axes, x: np.ndarray, runs: np.ndarray, name: object, color: Any = None) -> Any:
    """Draw `runs`, shape (seeds, points), and return the line's color."""
    label, marker = None if name is None else escape_text(name), "o" if len(x) <= 15 else ""
    (line,) = ax.plot(x, runs.mean(axis=0), label=label, color=color, lw=1.8, marker=marker, ms=4)
    if (seeds := len(runs)) > 1:
        # Keep all of the first points, which fill much of a logarithmic axis.
        indices = np.union1d(_subsample_indices(len(x)), np.arange(min(len(x), 50)))
        weights = np.random.default_rng(0).multinomial(seeds, [1 / seeds] * seeds, 1000) / seeds
        with np.errstate(invalid="ignore"):  # A run that diverged leaves a gap.
            low, high = np.quantile(weights @ runs[:, indices], [0.025, 0.975], axis=0)
        ax.fill_between(x[indices], low, high, color=line.get_color(), alpha=0.2, lw=0)
    return line.get_color()
