import numpy as np
import pytest
from matplotlib.patches import FancyArrowPatch
from matplotlib.quiver import Quiver

from rlbook import viz


def get_arrows(ax):
    """Return (row, column, row offset, column offset) of each arrow."""
    (field,) = (c for c in ax.collections if isinstance(c, Quiver))
    table = np.column_stack([field.Y.round(), field.X.round(), np.sign(field.V), np.sign(field.U)])
    return set(map(tuple, table.astype(int).tolist()))


def get_texts(ax):
    return [text.get_text() for text in ax.texts if text.get_text()]


def test_tied_actions_all_get_an_arrow_despite_rounding():
    q = [[-1, -0.3, -(0.1 + 0.2), -1], [0, 0, 0, 0], [np.nan, -np.inf, np.nan, 1e-12]]
    ax = viz.value_grid([[1, 2, 3]], q)
    ax.figure.canvas.draw()
    assert get_arrows(ax) == {(0, 0, 0, 1), (0, 0, 1, 0), (0, 2, 0, -1)}


def test_actions_follow_the_given_moves():
    ax = viz.value_grid([[1, 2]], [0, 1], moves=viz.LEFT_DOWN_RIGHT_UP)
    assert get_arrows(ax) == {(0, 0, 0, -1), (0, 1, 1, 0)}


@pytest.mark.parametrize("walls", [[1], [(0, 1)], {(0, 1)}, [[False, True], [False, False]]])
def test_walls_and_goals_have_no_number_or_arrow(walls):
    values = np.array([-14.0001, 5, -1e-17, 7])
    ax = viz.value_grid(values, [1, 1, 1, 1], shape=(2, 2), walls=walls, marks={3: "G"})
    assert get_texts(ax) == ["−14", "0", "G"]
    assert get_arrows(ax) == {(0, 0, 0, 1), (1, 0, 0, 1)}
    assert values[1] == 5


def test_a_path_may_be_states_or_cells():
    for path in ([0, 1, 4], [(0, 0), (0, 1), (1, 1)]):
        ax = viz.value_grid(None, shape=(2, 3), path=path)
        assert ax.lines[0].get_xydata().tolist() == [[0, 0], [1, 0], [1, 1]]


def test_paths_on_an_uncolored_grid_have_the_colors_of_curves():
    paths = {"a": [0, 1], "b": [0, 3]}
    grid, curves = viz.value_grid(None, shape=(2, 3), path=paths), viz.band(None, paths)
    assert [line.get_color() for line in grid.lines] == [line.get_color() for line in curves.lines]


def test_a_heat_map_puts_the_first_index_along_x():
    mesh = viz.heat_map([[1, 2, 3], [4, 5, 6]], x=(0, 10), y=(1, 3)).collections[0]
    assert mesh.get_array().tolist() == [[1, 4], [2, 5], [3, 6]]
    assert mesh.get_coordinates()[-1, -1].tolist() == [15, 3.5]


def test_chain_diagram_has_an_arrow_for_each_transition():
    ax = viz.chain_diagram([[0.3, 0.7], [0, 1]], ["Rain", "Dry"], rewards=[-1, 2])
    assert get_texts(ax) == ["Rain\nr = −1", "Dry\nr = +2", "0.3", "0.7", "1"]
    _, rain_to_dry, _ = (
        p.get_path().vertices for p in ax.patches if isinstance(p, FancyArrowPatch)
    )
    rain, dry = (text.get_position()[0] for text in ax.texts[:2])
    assert rain < rain_to_dry[0, 0] < rain_to_dry[-2, 0] < dry


def test_a_decision_diagram_shows_probability_and_reward():
    rows = [("Low", "ferry", "Low", 0.6, 3), ("Low", "ferry", "High", 0.4, -10)]
    assert get_texts(viz.decision_diagram(rows)) == ["Low", "High", "ferry", "0.6, +3", "0.4, −10"]


def test_only_optimality_backups_take_a_maximum():
    names = ["v", "q", "v*", "q*", "td", "mc", "SARSA", "Q_learning", "Expected SARSA"]
    with_max = [name for name in names if "max" in get_texts(viz.backup_diagram(name))]
    assert with_max == ["v*", "q*", "Q_learning"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: viz.value_grid(np.zeros(16)), "shape="),
        (lambda: viz.value_grid(np.zeros(15), shape=(4, 4)), "15 values"),
        (lambda: viz.value_grid(np.zeros((2, 2)), np.ones((4, 6))), "moves"),
        (lambda: viz.value_grid(np.zeros((2, 2)), path=[0, 4]), "outside"),
        (lambda: viz.heat_map([[0, 2]], levels=["a", "b"]), "0 to 1"),
        (lambda: viz.chain_diagram(np.eye(500)), "1 to 20 states"),
        (lambda: viz.chain_diagram(np.eye(2), ["a"]), "square"),
        (lambda: viz.chain_diagram(np.eye(2), "ab", positions={"a": (0, 0)}), "no entry"),
        (lambda: viz.backup_diagram("w"), "only"),
    ],
)
def test_invalid_input_raises(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
