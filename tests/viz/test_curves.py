import io
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

import rlbook
from rlbook import viz


def make_history(returns, length=10):
    history = rlbook.History()
    lengths = np.full(len(returns), length)
    history.add_episodes(np.column_stack([returns, lengths, lengths.cumsum()]))
    return history


def get_band_limits(ax, x):
    vertices = ax.collections[0].get_paths()[0].vertices
    heights = vertices[vertices[:, 0] == x, 1]
    return heights.min(), heights.max()


def render_svg(ax):
    file = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return file.getvalue()


def test_style_applies_to_axes_and_preserves_rcparams():
    plt.figure()
    before = dict(plt.rcParams)
    _, ax = viz.figure(1, 2)
    (line,) = ax.plot(np.arange(1000))
    ax.figure.canvas.draw()
    assert dict(plt.rcParams) == before
    assert line.get_color() == viz.COLORS[0]
    assert all(grid.get_visible() and grid.get_color() == "0.9" for grid in ax.get_ygridlines())
    assert not ax.spines["top"].get_visible()


def test_smoothing_is_a_trailing_mean():
    line = make_history([0, 6, 3, 9]).plot(smooth=2, x="episodes").lines[0]
    assert line.get_xydata().tolist() == [[1, 0], [2, 3], [3, 4.5], [4, 6]]


def test_seeds_are_averaged_at_equal_steps_not_at_equal_episodes():
    short_episodes, long_episodes = (
        make_history([0, 2, 4, 6], length=10),
        make_history([10, 20], length=20),
    )
    line = viz.learning_curves([short_episodes, long_episodes]).lines[0]
    assert line.get_xydata().tolist() == [[20, 6], [30, 9.5], [40, 13]]


def test_episodes_that_parallel_environments_end_together_are_one_point():
    history = rlbook.History()
    history.add_episodes([[0, 10, 19], [2, 10, 20], [4, 10, 39], [8, 10, 40]])
    assert history.plot(smooth=1).lines[0].get_xydata().tolist() == [[20, 1], [40, 6]]
    assert history.plot(smooth=1, x="episodes").lines[0].get_ydata().tolist() == [0, 2, 4, 8]


def test_tail_of_longer_run_is_drawn_but_not_averaged():
    mean, tail = viz.learning_curves(
        [make_history([0, 0]), make_history([2, 2, 8, 8])], x="episodes"
    ).lines
    assert mean.get_xydata().tolist() == [[1, 1], [2, 1]]
    assert tail.get_xydata()[-1].tolist() == [4, 8]


def test_band_half_width_is_two_standard_errors():
    runs = np.random.default_rng(0).normal(size=(400, 3))
    low, high = get_band_limits(viz.band(None, runs), 2)
    half_width = 1.96 * runs[:, 1].std() / 20
    assert (low, high) == pytest.approx(
        runs[:, 1].mean() + np.array([-half_width, half_width]), abs=0.015
    )


def test_logged_metrics_are_plotted_by_step_or_episode():
    run = make_history([1, 2, 3])
    for run.total_steps, loss in [(15, 0.5), (30, 0.25)]:
        run.log(loss=loss)
    assert run.plot(metric="loss").lines[0].get_xydata().tolist() == [[15, 0.5], [30, 0.25]]
    assert run.plot(metric="loss", x="episodes").lines[0].get_xdata().tolist() == [1, 3]


def test_long_runs_are_drawn_with_few_points_in_a_small_file():
    rng = np.random.default_rng(0)
    ax = viz.learning_curves([make_history(rng.normal(size=100_000)) for _ in range(3)])
    ax.figure.savefig(file := io.BytesIO(), format="png")
    assert len(ax.lines[0].get_xdata()) <= 600
    assert ax.lines[0].get_xdata()[-1] == 1_000_000
    assert len(file.getvalue()) < 100_000


@pytest.mark.parametrize("name", ["_hidden", "$5 or $6", r"$\oops$", r"a\$b"])
def test_labels_stay_text(name):
    ax = viz.learning_curves({name: make_history([1, 2])}, title=name, ylabel=name)
    assert render_svg(ax).count(f"{name}</text>") == 3


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: make_history([1]).plot(metric="los"), "no metric 'los'"),
        (lambda: make_history([1]).plot(x="time"), "'steps' or 'episodes'"),
        (lambda: make_history([1]).plot(smooth=0), "smooth"),
        (lambda: rlbook.History().plot(), "No episode ended"),
        (lambda: viz.learning_curves({"a": []}), "nothing to plot"),
        (lambda: viz.learning_curves(np.ones(3)), "viz.band"),
        (lambda: viz.band([1, 2], np.ones((2, 3))), r"shape \(seeds, 2\)"),
        (lambda: viz.band(None, [[1, 2], [1]]), "one length"),
    ],
)
def test_invalid_input_raises_before_creating_a_figure(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw()
    assert not plt.get_fignums()


def test_figure_does_not_import_seaborn():
    script = "import sys; from rlbook import viz; viz.figure(); print('seaborn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_colors_match_seaborn_palette():
    import seaborn

    assert list(seaborn.color_palette("deep")) == viz.COLORS
