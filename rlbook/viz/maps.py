"""Heat maps of values and policies."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike

from rlbook.core.plot_style import (
    COLORS,
    TEXT_COLOR,
    escape_text,
    figure,
    get_value_colormap,
    label_axes,
)

UP_RIGHT_DOWN_LEFT = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""The (row, column) offset of each action in the book's grids and in CliffWalking."""
LEFT_DOWN_RIGHT_UP = ((0, -1), (1, 0), (0, 1), (-1, 0))
"""The same for FrozenLake."""

MAX_NUMBERED_SIDE = 16
Shape = tuple[int, ...]

_CENTERED: Any = {"ha": "center", "va": "center_baseline", "zorder": 4}
_IN_CELL_UNITS: Any = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "x"}
_ARROW_SHAPE: Any = {"width": 0.04, "headwidth": 4.5, "headlength": 4, "headaxislength": 3.6}


def value_grid(
    values: ArrayLike | None,
    policy: ArrayLike | None = None,
    *,
    shape: Shape | None = None,
    walls: ArrayLike | None = None,
    path: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    marks: Mapping[Any, str] | None = None,
    moves: Sequence[tuple[int, int]] = UP_RIGHT_DOWN_LEFT,
    fmt: str | None = "auto",
    limits: tuple[float, float] | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a grid world's values as colors and numbers, with an arrow for each greedy action.

    A cell is given as (row, column) or as its state index in row-major order.

    Args:
        values: Shape (rows, columns), or flat with `shape`, or None for an uncolored grid.
        policy: An action for each cell, or a row of probabilities or q-values for each cell. Tied
            actions all get an arrow; a row of zeros or NaN gets none.
        shape: (rows, columns), if `values` is flat or None.
        walls: A list of cells, or a boolean for each cell.
        path: The cells visited, or a dict of such paths by label.
        marks: Text for some cells, such as {(0, 8): "G"}. Only a start, "S", keeps its arrows.
        moves: The (row, column) offset of each action.
        fmt: A format for the numbers, such as ".1f". With None, a path or a large grid, a color
            bar replaces them.
        limits: Minimum and maximum of the color scale, to use one scale in several plots.
        title: Title of the axes.
        ax: Axes to draw on; by default a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `values` or `policy` does not fit the grid, or a cell is outside it.
    """
    grid = _convert_to_grid(values, shape)
    rows, columns = shape = grid.shape
    is_wall = np.zeros(shape, dtype=bool)
    is_wall[_convert_cells([] if walls is None else walls, shape)] = True
    grid[is_wall] = np.nan
    texts = {
        tuple(np.ravel(_convert_cells([cell], shape))): str(text)
        for cell, text in (marks or {}).items()
    }
    greedy = _find_greedy_actions(policy, shape, len(moves)) & ~is_wall[..., None]
    for cell, text in texts.items():
        greedy[cell] &= text == "S"

    cell_size = min(0.75, 8 / columns, 5 / rows)
    ax = ax or figure(size=(cell_size * columns + 0.3, cell_size * rows + 0.6))
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    lines: Any = {"edgecolors": "white", "linewidth": 1 if max(shape) <= 20 else 0}
    ax.pcolormesh(*edges, is_wall, cmap=ListedColormap(["0.93", "0.25"]), vmin=0, vmax=1, **lines)
    low, high = limits or (None, None)
    mesh = ax.pcolormesh(*edges, grid, cmap=get_value_colormap(), vmin=low, vmax=high, **lines)
    is_dark = is_wall | (np.ma.filled(mesh.norm(np.ma.masked_invalid(grid)), 1) < 0.55)
    text_colors = np.where(is_dark, "white", TEXT_COLOR)

    numbers_fit = path is None and max(shape) <= MAX_NUMBERED_SIDE
    numbers = _format_values(grid, fmt) if fmt and numbers_fit else {}
    for (row, column), text in numbers.items():
        if (row, column) not in texts:
            size = 10 if policy is None and columns <= 8 else 8
            ax.text(column, row, text, color=text_colors[row, column], size=size, **_CENTERED)
    if values is not None and not numbers:
        _add_color_bar(ax, mesh)
    for (row, column), text in texts.items():
        style: Any = {"color": TEXT_COLOR}
        style["bbox"] = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": "none"}
        ax.text(column, row, escape_text(text), weight="bold", **style, **_CENTERED)
    _draw_arrows(ax, greedy, np.array(moves), text_colors, at_edges=bool(numbers))
    if path is not None:
        # Without values, a path has the color of its curve. The others contrast with the colormap.
        colors = COLORS if values is None else [COLORS[i] for i in (1, 3, 4, 8, 6, 5)]
        _draw_paths(ax, path if isinstance(path, Mapping) else {None: path}, shape, colors)
    ax.set(aspect="equal", xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    ax.set_axis_off()
    label_axes(ax, title=title)
    if isinstance(path, Mapping):
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, frameon=False)
    return ax


def heat_map(
    values: ArrayLike,
    *,
    x: tuple[float, float] | None = None,
    y: tuple[float, float] | None = None,
    levels: Sequence[str] | None = None,
    label: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a function of two variables as colors, with y increasing upwards.

    Args:
        values: Shape (len(xs), len(ys)), at evenly spaced points. NaN is left blank.
        x: The first and last x coordinate.
        y: The first and last y coordinate.
        levels: Names for the values 0, 1, …, for a categorical map such as a policy.
        label: Label of the color bar.
        xlabel: Label of the x axis.
        ylabel: Label of the y axis.
        title: Title of the axes.
        ax: Axes to draw on; by default a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `values` is not two-dimensional, or is not an index into `levels`.
    """
    table = np.asarray(values, dtype=float)
    if table.ndim != 2:
        raise ValueError(f"values needs two dimensions, x then y, not shape {table.shape}.")
    xs, ys = _make_coordinates(x, table.shape[0]), _make_coordinates(y, table.shape[1])
    colors: dict[str, Any] = {"cmap": get_value_colormap()}
    if levels is not None:
        if not np.isin(table[~np.isnan(table)], range(len(levels))).all():
            raise ValueError(f"With these levels, values must be 0 to {len(levels) - 1} or NaN.")
        palette = ListedColormap([COLORS[i % len(COLORS)] for i in range(len(levels))])
        colors = {"cmap": palette, "vmin": -0.5, "vmax": len(levels) - 0.5}
    ax = ax or figure(size=(5.2, 3.8))
    ax.grid(False)
    bar = _add_color_bar(ax, ax.pcolormesh(xs, ys, table.T, **colors))
    bar.set_label(escape_text(label or ""))
    if levels is not None:
        bar.set_ticks(range(len(levels)), labels=[escape_text(level) for level in levels])
    return label_axes(ax, xlabel=xlabel, ylabel=ylabel, title=title)


def _make_coordinates(limits: tuple[float, float] | None, count: int) -> np.ndarray:
    return np.arange(count) if limits is None else np.linspace(limits[0], limits[-1], count)


def _format_values(grid: np.ndarray, fmt: str) -> dict[tuple[int, int], str]:
    finite = np.isfinite(grid)
    if fmt == "auto":
        largest = abs(grid[finite]).max(initial=0) or 1
        grid, fmt = grid.round(max(0, 2 - int(np.floor(np.log10(largest))))), ".5g"
    grid = grid + 0.0  # This turns −0 into 0.
    return {(r, c): format(grid[r, c], fmt).replace("-", "−") for r, c in np.argwhere(finite)}


def _add_color_bar(ax: Axes, mesh: Any) -> Any:
    bar: Any = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    bar.outline.set_visible(False)
    bar.ax.tick_params(length=0, labelcolor="0.3")
    return bar


def _convert_to_grid(values: ArrayLike | None, shape: Shape | None) -> np.ndarray:
    if shape is None and np.ndim(values) != 2:  # type: ignore[arg-type]
        raise ValueError("values must have two dimensions, or pass shape=(rows, columns).")
    grid = np.full(shape or (), np.nan) if values is None else np.array(values, dtype=float)
    if shape is not None and grid.size != np.prod(shape):
        raise ValueError(f"{grid.size} values do not fill a grid of shape {shape}.")
    return grid.reshape(shape or grid.shape)


def _convert_cells(cells: Any, shape: Shape) -> tuple[np.ndarray, ...]:
    """Return row and column indices, from state indices, (row, column) pairs or booleans."""
    array = np.array(list(cells))
    if array.dtype == bool:
        return np.nonzero(array.reshape(shape))
    array = array.astype(int)
    try:
        states = np.ravel_multi_index(tuple(array.T), shape) if array.ndim == 2 else array
        return np.unravel_index(states, shape)
    except ValueError:
        raise ValueError(f"Some of the cells {cells} are outside the {shape} grid.") from None


def _find_greedy_actions(policy: ArrayLike | None, shape: Shape, actions: int) -> np.ndarray:
    """Return a boolean mask of shape (rows, columns, actions)."""
    if policy is None:
        return np.zeros((*shape, actions), dtype=bool)
    table, cells = np.asarray(policy, dtype=float), shape[0] * shape[1]
    if table.size == cells:
        return table.reshape(*shape, 1) == np.arange(actions)
    if table.size != cells * actions:
        raise ValueError(
            f"policy needs one action, or {actions} numbers (one for each of `moves`), for each "
            f"of {cells} cells, not shape {table.shape}."
        )
    table = np.where(np.isnan(table), -np.inf, table).reshape(*shape, actions)
    tied = np.isclose(table, table.max(axis=-1, keepdims=True), rtol=1e-7, atol=0)
    return tied & np.isfinite(table) & table.any(axis=-1, keepdims=True)


def _draw_arrows(
    ax: Axes, greedy: np.ndarray, moves: np.ndarray, text_colors: np.ndarray, at_edges: bool
) -> None:
    rows, columns, actions = np.nonzero(greedy)
    down, right = moves[actions].T
    start, length = (0.29, 0.16) if at_edges else (0.0, 0.38)  # Leave the center for the text.
    ax.quiver(
        *(columns + start * right, rows + start * down, length * right, length * down),
        **_IN_CELL_UNITS,
        **_ARROW_SHAPE,
        color=text_colors[rows, columns].tolist(),
        zorder=3,
    )


def _draw_paths(ax: Axes, paths: Mapping[Any, ArrayLike], shape: Shape, colors: list[Any]) -> None:
    outline = [withStroke(linewidth=4.5, foreground="white")]
    for i, (name, cells) in enumerate(paths.items()):
        shift = 0.14 * (i - (len(paths) - 1) / 2)  # Offset paths that overlap.
        rows, columns = _convert_cells(cells, shape)
        ax.plot(
            *(columns + shift, rows + shift, "o-"),
            color=colors[i % len(colors)],
            label=None if name is None else escape_text(name),
            lw=2.5,
            markevery=[0, -1],
            path_effects=outline,
            zorder=3.5,
        )
