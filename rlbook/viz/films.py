"""An episode as a small video, saved as GIF or MP4."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from PIL import Image

from rlbook.core.environment import EnvLike, import_extra
from rlbook.core.environment.making import is_pygame_resource
from rlbook.core.evaluation import Policy, generate_time_steps, make_policy_rng, open_policy_env
from rlbook.core.files import write_atomically
from rlbook.core.settings import Count, check
from rlbook.core.thread_warnings import ignore_warnings

MAX_DURATION_SECONDS = 15


@dataclass(frozen=True, repr=False)
class Film:
    """A video of one episode. A notebook displays it as the last expression of a cell.

    Attributes:
        frames: The images.
        frame_seconds: The display time of each frame.
        episode_return: The undiscounted return.
        steps: The length of the episode.
    """

    frames: list[Image.Image]
    frame_seconds: float
    episode_return: float
    steps: int

    def __repr__(self) -> str:
        return f"Film({self.steps:,} steps, return {self.episode_return:.5g})"

    def gif(self) -> bytes:
        """Return the video as a looping GIF that pauses on its last frame."""
        # With one palette for all frames, the file stores only the pixels that change.
        samples = [np.asarray(frame)[::2, ::2] for frame in self.frames]
        palette = Image.fromarray(np.vstack(samples)).quantize(64, Image.Quantize.MEDIANCUT)
        first, *rest = (f.quantize(palette=palette, dither=Image.Dither.NONE) for f in self.frames)
        durations = [round(100 * self.frame_seconds) * 10] * len(rest) + [1000]
        file = io.BytesIO()
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
        return file.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the video as a GIF, or as H.264 in an MP4 file, which needs the extra `video`.

        Raises:
            ValueError: If `path` ends in neither .gif nor .mp4.
        """
        file = Path(path).expanduser()
        if (suffix := file.suffix.lower()) not in (".gif", ".mp4"):
            raise ValueError(f"path must end in .gif or .mp4, unlike {file.name}.")
        with write_atomically(file) as temporary_path:
            if suffix == ".gif":
                temporary_path.write_bytes(self.gif())
            else:
                self._write_mp4(temporary_path)

    def _write_mp4(self, path: Path) -> None:
        ffmpeg = import_extra("imageio_ffmpeg", "video")
        size: Any = tuple(n + n % 2 for n in self.frames[0].size)  # H.264 needs even sides.
        writer = ffmpeg.write_frames(path, size, fps=1 / self.frame_seconds, macro_block_size=1)
        with contextlib.closing(writer):
            writer.send(None)
            for frame in self.frames:
                writer.send(frame.resize(size).tobytes())

    def _repr_png_(self) -> bytes:
        # Some notebook viewers ignore image/gif, but a browser plays a GIF under any image type.
        return self.gif()


def film(
    policy: Policy,
    env: EnvLike | None = None,
    *,
    seed: int | None = 0,
    explore: bool = False,
    max_steps: int | None = None,
    width: int = 320,
    max_frames: int = 120,
) -> Film:
    """Record the episode that `rlbook.play` runs for the same arguments. No window opens.

    Args:
        policy: An agent, or a function from an observation to an action.
        env: See `rlbook.evaluate`, as for `seed`, `explore` and `max_steps`.
        width: The maximum frame width in pixels.
        max_frames: A longer episode keeps only every second frame, or fourth, and so on.

    Raises:
        ValueError: If the environment does not support the render mode "rgb_array".
    """
    max_steps = check("max_steps", max_steps, Count | None)
    width, max_frames = check("width", width, Count), check("max_frames", max_frames, Count)
    frames, stride, episode_return = [], 1, 0.0
    with _quiet_pygame(), open_policy_env(policy, env) as video_env, _render_to_arrays(video_env):
        rng = make_policy_rng(seed)
        time_steps = generate_time_steps(policy, video_env, seed, rng, explore, max_steps)
        for step, time_step in enumerate(time_steps):
            episode_return += time_step.reward
            if step % stride == 0:
                frames.append(_render_frame(video_env, width))
            if len(frames) > max_frames:
                frames, stride = frames[::2], 2 * stride
        if step % stride:  # The final time step is always shown.
            frames = [*frames[: max_frames - 1], _render_frame(video_env, width)]
    frame_rate = video_env.metadata.get("render_fps", 10)
    seconds = min(stride / frame_rate, MAX_DURATION_SECONDS / len(frames))
    return Film(frames, max(seconds, 0.02), episode_return, step)  # Browsers go no faster.


@contextlib.contextmanager
def _render_to_arrays(env: gym.Env) -> Iterator[None]:
    """Switch `env` to the render mode "rgb_array", and restore its mode and surfaces on exit."""
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise ValueError(
            f'A video of {env.unwrapped} cannot be recorded: it needs "rgb_array" in its '
            'metadata["render_modes"], and a render() that returns an image.'
        )
    mode, attributes = env.unwrapped.render_mode, vars(env.unwrapped)
    if mode == "rgb_array":
        yield
        return
    # A pygame surface is either a window or an off-screen image, so each mode needs its own.
    surfaces = {name: value for name, value in attributes.items() if is_pygame_resource(value)}
    attributes |= dict.fromkeys(surfaces) | {"render_mode": "rgb_array"}
    try:
        yield
    finally:
        attributes |= {
            name: None for name, value in attributes.items() if is_pygame_resource(value)
        }
        attributes |= surfaces | {"render_mode": mode}


def _render_frame(env: gym.Env, width: int) -> Image.Image:
    image = Image.fromarray(np.asarray(env.render(), dtype=np.uint8)).convert("RGB")
    image.thumbnail((width, image.height), Image.Resampling.BOX)
    return image


@contextlib.contextmanager
def _quiet_pygame() -> Iterator[None]:
    """Make pygame render off screen, and suppress its start-up messages."""
    settings = {"SDL_VIDEODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    with mock.patch.dict(os.environ, settings), ignore_warnings(module="pygame"):
        try:
            yield
        finally:
            display = sys.modules.get("pygame.display")
            if display and display.get_init() and display.get_driver() == "dummy":
                display.quit()  # Or a window that is opened later would stay invisible.
