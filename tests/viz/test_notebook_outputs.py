import functools
import os
import subprocess
import sys

import gymnasium as gym
import numba
import numpy as np
import pytest
from PIL import Image

import rlbook
from rlbook import viz
from tests.core.own_agent import MyQLearning


class StepCounterEnv(gym.Env):
    """Renders a frame whose brightness is the time step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, 2.0, self.time == 201, False, {}

    def render(self):
        return np.full((8, 16, 3), self.time, dtype=np.uint8)


def test_long_video_is_subsampled_evenly_and_keeps_last_frame(tmp_path):
    video = viz.film(lambda _: 0, StepCounterEnv, max_frames=10, width=8)
    assert [frame.getpixel((0, 0))[0] for frame in video.frames] == [*range(0, 201, 32), 201]
    assert (video.steps, video.episode_return) == (201, 402)
    video.save(tmp_path / "new" / "clock.gif")
    with Image.open(tmp_path / "new" / "clock.gif") as saved:
        assert (saved.format, saved.n_frames, saved.size) == ("GIF", 8, (8, 4))
    with pytest.raises(ValueError, match=r"\.gif"):
        video.save(tmp_path / "clock.avi")


def test_mp4_holds_every_frame_at_the_frame_rate(tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    video = viz.film(lambda _: 0, StepCounterEnv, max_frames=10, width=14)  # 7 pixels high.
    video.save(path := tmp_path / "clock.MP4")
    metadata, *frames = ffmpeg.read_frames(path)
    assert (metadata["codec"], metadata["size"]) == ("h264", (14, 8))
    assert metadata["fps"] == pytest.approx(1 / video.frame_seconds, abs=0.01)
    assert [frame[0] for frame in frames] == pytest.approx([*range(0, 201, 32), 201], abs=3)


def test_video_matches_play_and_does_not_affect_training():
    env = gym.make("FrozenLake-v1")
    recorded, reference = MyQLearning(env, seed=0), MyQLearning("FrozenLake-v1", seed=0)
    recorded.learn(25)
    video = viz.film(recorded, seed=3, explore=True)
    assert video.steps == len(rlbook.play(recorded, seed=3, explore=True)) - 1
    assert env.render_mode is None
    assert np.array_equal(recorded.learn(75).steps, reference.learn(100).steps)


def test_recording_needs_no_display_and_prints_nothing():
    code = "from rlbook.viz.films import film; assert film(lambda _: 0, 'CartPole-v1').gif()"
    display_prefixes = ("SDL", "PYGAME", "DISPLAY", "WAYLAND", "XDG")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(display_prefixes)
    }
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_environment_without_rgb_array_raises():
    env = StepCounterEnv()
    env.metadata = {}
    with pytest.raises(ValueError, match="rgb_array"):
        viz.film(lambda _: 0, env)


def test_listing_unwraps_decorated_functions():
    def double(x):
        return 2 * x  # ```

    source = "def double(x):\n    return 2 * x  # ```"
    for wrapped in (numba.njit(double), functools.cache(double), functools.partial(double, 1)):
        assert str(viz.listing(wrapped)) == source
    assert viz.listing(double)._repr_markdown_() == f"````python\n{source}\n````"
    with pytest.raises(TypeError, match="no Python source"):
        viz.listing(len)


def test_sliders_display_and_update_the_figure(monkeypatch):
    pytest.importorskip("ipywidgets")
    from IPython import display

    displayed = []
    monkeypatch.setattr(display, "display", displayed.append)
    for method in ("display", "update"):
        monkeypatch.setattr(
            display.DisplayHandle, method, lambda _, figure: displayed.append(figure)
        )

    viz.sliders(lambda gamma, n: viz.band(None, [gamma, n]), gamma=(0, 1, 0.1, 0.9), n=[4, 8])
    displayed[0].children[1].value = 8
    _, *figures = displayed
    assert [f.axes[0].lines[0].get_ydata().tolist() for f in figures] == [[0.9, 4], [0.9, 8]]
    with pytest.raises(ValueError, match="low, high, step, start"):
        viz.sliders(print, gamma=(0, 1))
