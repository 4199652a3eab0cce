"""`rlbook play` and `rlbook export`, which read a checkpoint."""

import functools
import os
from pathlib import Path

import click

import rlbook
from rlbook.cli import run_directory
from rlbook.cli.group import add_number_option, main
from rlbook.core import checkpoint
from rlbook.core.environment import EnvLike, make_env
from rlbook.core.settings import (
    Count,
    Natural,
)


@main.command()
@click.argument("run")
@click.option("--env", help="An environment id, if not the one that the checkpoint names.")
@click.option("--out", help="The .gif or .mp4 to write. By default, a new film.gif or film-N.gif.")
@add_number_option("--seed", Natural, "Seed of the first episode, the recorded one.", default="0")
@add_number_option("--episodes", Count, "Test episodes for the mean return.", default="10")
@click.option("--explore", is_flag=True, help="Sample actions instead of acting greedily.")
def play(
    run: str, env: str | None, out: str | None, seed: int, episodes: int, explore: bool
) -> None:
    """Evaluate a run's directory or a checkpoint, and record a video of one episode."""
    path = _find_checkpoint(run)
    _require_new_file(out)
    with rlbook.load(path, env and _make_env_factory(path, env)) as agent:
        click.echo(rlbook.evaluate(agent, episodes=episodes, seed=seed, explore=explore))
        if not out and "rgb_array" not in agent.env.metadata.get("render_modes", ()):
            click.echo('There is no video, because the environment has no "rgb_array" mode.')
            return
        video = rlbook.viz.film(agent, seed=seed, explore=explore)
    if out:
        video.save(out)
    click.echo(f"{video} saved as {out or run_directory.save_new_gif(path.parent, video.gif())}")


@main.command()
@click.argument("run")
@click.option("--env", help="An environment id, if not the one that the checkpoint names.")
@click.option("--out", help="The file to write. By default, the checkpoint's name with .onnx.")
def export(run: str, env: str | None, out: str | None) -> None:
    """Write the greedy policy of a run's directory or a checkpoint as an ONNX model."""
    path = _find_checkpoint(run)
    _require_new_file(out := out or str(path.with_suffix(".onnx")))
    with rlbook.load(path, env and _make_env_factory(path, env)) as agent:
        rlbook.export_onnx(agent, out)
    click.echo(f"The policy of {agent} is saved as {out}")


def _find_checkpoint(run: str) -> Path:
    path = Path(run).expanduser()
    return path / run_directory.CHECKPOINT if path.is_dir() else path


def _require_new_file(out: str | None) -> None:
    if out and os.path.lexists(Path(out).expanduser()):
        raise FileExistsError(f"{out} exists already. Choose another --out.")


def _make_env_factory(path: Path, env_id: str) -> EnvLike:
    """Return a factory for `env_id`, with the saved options if the checkpoint has the same id."""
    saved = checkpoint.read(path)["env"]
    is_same_id = saved and saved["id"] == env_id.rpartition(":")[2]
    return functools.partial(make_env, env_id, **saved["options"] if is_same_id else {})
