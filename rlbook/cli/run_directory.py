"""The output directory in which `rlbook train` stores one run."""

import contextlib
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from rlbook.core import checkpoint
from rlbook.core.agent import Agent
from rlbook.core.environment import EnvLike, get_make_arguments, open_env
from rlbook.core.files import write_atomically
from rlbook.core.persistence import get_checkpoint_name

CHECKPOINT, EPISODES, CURVE = "agent.safetensors", "episodes.csv", "curve.png"


@contextlib.contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. The operating system releases the lock if the process dies.

    Raises:
        FileExistsError: If another process holds the lock.
    """
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(
            f"Another run is writing to {directory}. Choose another --out."
        ) from None
    with lock:
        for name in (CHECKPOINT, EPISODES, CURVE):
            for interrupted_write in directory.glob(f".{name}.*.partial"):
                shutil.rmtree(interrupted_write)
        yield


def create_agent(
    directory: Path, agent_class: type[Agent], env: EnvLike, settings: dict[str, Any]
) -> Agent:
    """Construct the agent of a new run.

    Raises:
        FileExistsError: If `directory` contains a file that the run would overwrite.
    """
    for name in (CHECKPOINT, EPISODES, CURVE):
        if (directory / name).exists():
            fix = "Add --resume to continue it, or choose" if name == CHECKPOINT else "Choose"
            raise FileExistsError(f"{directory} already holds {name}. {fix} another --out.")
    return agent_class(env, **settings)


def resume_agent(
    directory: Path, agent_class: type[Agent], env: EnvLike, changes: dict[str, Any]
) -> Agent:
    """Load the agent in `directory` with its saved hyperparameters, except for `changes`.

    Raises:
        ValueError: If the checkpoint holds another agent class or another environment.
    """
    path = directory / CHECKPOINT
    if (name := checkpoint.read_agent_name(path)) != (expected := get_checkpoint_name(agent_class)):
        raise ValueError(f"{directory} holds a run of {name}, not of {expected}.")
    saved_arguments = checkpoint.read(path)["env"]
    with open_env(env) as requested_env:
        if saved_arguments != get_make_arguments(requested_env):
            raise ValueError(f"{directory} holds a run on another environment: {saved_arguments}.")
    return agent_class.load(path, env, **changes)


def save_run(directory: Path, agent: Agent) -> None:
    """Replace the checkpoint and the CSV file of episodes."""
    agent.save(directory / CHECKPOINT)
    history = agent.history
    columns = (history.steps.tolist(), history.returns.tolist(), history.lengths.tolist())
    with write_atomically(directory / EPISODES) as temporary_path, temporary_path.open("w") as file:
        file.write("episode,step,return,length\n")
        rows = enumerate(zip(*columns, strict=True), start=1)
        file.writelines(f"{n},{step},{total},{length}\n" for n, (step, total, length) in rows)


def save_curve(directory: Path, agent: Agent, title: str) -> None:
    """Replace the image of the learning curve."""
    import matplotlib

    matplotlib.use("Agg")
    figure: Any = agent.history.plot(title=title).figure
    with write_atomically(directory / CURVE) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=150)
    matplotlib.pyplot.close(figure)


def save_new_gif(directory: Path, gif: bytes) -> Path:
    """Write `gif` to the first unused name of film.gif, film-2.gif, ..., and return its path."""
    for number in itertools.count(1):
        path = directory / ("film.gif" if number == 1 else f"film-{number}.gif")
        with contextlib.suppress(FileExistsError), path.open("xb") as file:
            file.write(gif)
            break
    return path
