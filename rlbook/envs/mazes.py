"""The mazes of F9-5 and F9-6, from Sutton and Barto's examples 8.1 to 8.3. The goal yields 1."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from rlbook.envs.grid import GridWorld

DYNA_MAZE = """
    .......#G
    ..#....#.
    S.#....#.
    ..#......
    .....#...
    .........
"""


def _make_layout(wall: str) -> list[str]:
    return ["........G", ".........", ".........", wall, ".........", "...S....."]


class DynaMaze(GridWorld):
    """A fixed maze, whose shortest path takes 14 steps.

    Args:
        render_mode: As for `GridWorld`.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(DYNA_MAZE, step_reward=0.0, goal_reward=1.0, render_mode=render_mode)


class ChangingMaze(GridWorld):
    """A maze that becomes `after` once it has been stepped `change_at` times, over all episodes.

    Args:
        before: The initial layout, as for `GridWorld`.
        after: The layout after the change.
        change_at: The step count at which the layout changes.
        render_mode: As for `GridWorld`.
    """

    def __init__(
        self,
        before: str | Sequence[str],
        after: str | Sequence[str],
        change_at: int,
        render_mode: str | None = None,
    ) -> None:
        if not (change_at >= 1 and change_at % 1 == 0):
            raise ValueError(f"change_at must be a whole number, 1 or more, not {change_at!r}.")
        super().__init__(before, step_reward=0.0, goal_reward=1.0, render_mode=render_mode)
        self.set_layout(after)  # Validate it now, not in the middle of a run.
        self.set_layout(before)
        self.after, self.change_at, self.age = after, change_at, 0

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        result = super().step(action)
        self.age += 1
        if self.age == self.change_at:
            self.set_layout(self.after)
        return result


class BlockingMaze(ChangingMaze):
    """The gap on the right (10 steps) closes, and one on the left (16 steps) opens.

    Args:
        change_at: The step count, over all episodes, at which the layout changes.
        render_mode: As for `GridWorld`.
    """

    def __init__(self, change_at: int = 1000, render_mode: str | None = None) -> None:
        super().__init__(
            _make_layout("########."), _make_layout(".########"), change_at, render_mode
        )


class ShortcutMaze(ChangingMaze):
    """The gap on the left (16 steps) stays, and one on the right (10 steps) opens.

    Args:
        change_at: The step count, over all episodes, at which the layout changes.
        render_mode: As for `GridWorld`.
    """

    def __init__(self, change_at: int = 3000, render_mode: str | None = None) -> None:
        super().__init__(
            _make_layout(".########"), _make_layout(".#######."), change_at, render_mode
        )


for _maze in (DynaMaze, BlockingMaze, ShortcutMaze):
    gym.register(f"rlbook/{_maze.__name__}-v0", f"{__name__}:{_maze.__name__}")
