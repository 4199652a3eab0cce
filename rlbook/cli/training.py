"""`rlbook train` and `rlbook tune`."""

import functools
import signal
from pathlib import Path
from typing import Any

import click

import rlbook
from rlbook.cli import flags, run_directory
from rlbook.cli.group import add_number_option, main
from rlbook.core.environment import EnvLike, make_env
from rlbook.core.settings import (
    Count,
    Finite,
    NonNegative,
)
from rlbook.experiments import registry


def _add_agent_command(function: Any) -> click.Command:
    """Register a command that takes an agent, an environment and hyperparameter flags."""
    parameters = [
        click.Argument(["agent_name"], metavar="AGENT"),
        click.Argument(["env_id"], metavar="ENV"),
        click.Argument(["arguments"], metavar="[--HYPERPARAMETER VALUE]...", nargs=-1),
        click.Option(["--preset"], help="Named hyperparameters. Other flags override them."),
        click.Option(["--env-option"], metavar="NAME=VALUE", multiple=True, help="For gym.make."),
    ]
    register = main.command(params=parameters, context_settings={"ignore_unknown_options": True})
    return register(function)


@_add_agent_command
@click.option("--out", required=True, type=click.Path(file_okay=False), help="Output directory.")
@add_number_option("--steps", Count, "Steps in the whole run, a resumed part included.")
@add_number_option("--episodes", Count, "Likewise, episodes.")
@add_number_option("--stop-at-return", Finite, "Stop once the last 20 episodes average this.")
@add_number_option("--save-every", NonNegative, "Seconds between checkpoints.", default="30")
@click.option("--resume", is_flag=True, help="Continue from the checkpoint, if there is one.")
@click.option("--tensorboard", is_flag=True, help="Also write TensorBoard event files.")
def train(
    agent_name: str,
    env_id: str,
    arguments: tuple[str, ...],
    out: str,
    steps: int | None,
    episodes: int | None,
    stop_at_return: float | None,
    save_every: float,
    preset: str | None,
    env_option: tuple[str, ...],
    resume: bool,
    tensorboard: bool,
) -> None:
    """Train an agent, and write a checkpoint, a CSV and a curve.

    Each hyperparameter is a flag, such as --lr 1e-3 --hidden 64,64. See `rlbook list AGENT`.
    """
    if steps is None and episodes is None:
        raise click.UsageError("Specify the length of the run with --steps or --episodes.")
    agent_class, env = _parse_agent_and_env(agent_name, env_id, env_option)
    settings = flags.parse_hyperparameters(arguments, agent_class)
    directory = Path(out).expanduser()

    with run_directory.lock_output_directory(directory):
        if resume and (directory / run_directory.CHECKPOINT).exists():
            if preset:  # Its values may have changed since the run started.
                click.echo(f"Resuming with the saved settings: --preset {preset} is not applied.")
            agent = run_directory.resume_agent(directory, agent_class, env, settings)
        else:
            settings = _get_preset(agent_class, preset) | settings
            agent = run_directory.create_agent(directory, agent_class, env, settings)
        with agent:
            save_run = functools.partial(run_directory.save_run, directory)
            callbacks: list[Any] = [rlbook.EverySeconds(save_every, save_run)]
            if tensorboard:
                callbacks.append(rlbook.TensorBoard(directory, after_step=agent.steps))
            save_run(agent)
            is_finished = _learn_until(agent, steps, episodes, callbacks, stop_at_return)
            save_run(agent)
        if agent.episodes:
            run_directory.save_curve(directory, agent, f"{agent_class.__name__} on {env_id}")
    click.echo(f"{agent.history} saved in {directory}")
    if not is_finished:
        raise click.ClickException("Interrupted. Add --resume to the same command to continue.")


def _parse_agent_and_env(
    agent_name: str, env_id: str, env_options: tuple[str, ...]
) -> tuple[type[rlbook.Agent], EnvLike]:
    if agent_name.startswith("-") or env_id.startswith("-"):
        raise click.UsageError("Name the agent and the environment before any setting.")
    agent_class = registry.find_agent(agent_name)
    options = flags.parse_env_options(env_options, env_id)
    return agent_class, functools.partial(make_env, env_id, **options)


def _get_preset(agent_class: type[rlbook.Agent], preset: str | None) -> dict[str, Any]:
    return agent_class.preset(preset.strip().lower()) if preset else {}


def _learn_until(
    agent: rlbook.Agent,
    total_steps: int | None,
    total_episodes: int | None,
    callbacks: list[Any],
    stop_at_return: float | None,
) -> bool:
    """Train until a cumulative count is reached. Return False after Ctrl-C or SIGTERM."""
    steps = total_steps and total_steps - agent.steps
    episodes = total_episodes and total_episodes - agent.episodes
    if any(remaining is not None and remaining <= 0 for remaining in (steps, episodes)):
        return True
    received_signals: list[int] = []
    handler = signal.signal(signal.SIGTERM, lambda number, _: received_signals.append(number))
    callbacks = [*callbacks, rlbook.EverySeconds(0, lambda _: bool(received_signals))]
    try:
        agent.learn(steps, episodes=episodes, callback=callbacks, stop_at_return=stop_at_return)
    except KeyboardInterrupt:
        return False
    finally:
        signal.signal(signal.SIGTERM, handler)
    return not received_signals


@_add_agent_command
@click.option("--out", required=True, type=click.Path(dir_okay=False), help="The study's file.")
@add_number_option("--steps", Count, "Training steps per run.")
@add_number_option("--trials", Count, "Trials, those already in the file included.", default="30")
@add_number_option("--seeds", Count, "Runs per trial.", default="1")
@add_number_option("--test-episodes", Count, "Greedy episodes per evaluation.", default="10")
@add_number_option("--workers", Count, "Concurrent trials. By default, one per core.")
@click.option("--search", metavar="NAME=VALUES", multiple=True, help="LOW..HIGH, or choices A/B/C.")
@click.option("--prune/--no-prune", default=True, help="Stop trials that are below the median.")
def tune(
    agent_name: str,
    env_id: str,
    arguments: tuple[str, ...],
    preset: str | None,
    env_option: tuple[str, ...],
    out: str,
    seeds: int,
    search: tuple[str, ...],
    **options: Any,
) -> None:
    """Search for hyperparameters, and print the best as flags. An existing study is resumed.

    A hyperparameter given as a flag is fixed. Without --search, the default space is searched.
    """
    if options["steps"] is None:
        raise click.UsageError("Specify the length of each run with --steps.")
    agent_class, env = _parse_agent_and_env(agent_name, env_id, env_option)
    search_space = flags.parse_search_space(search, agent_class)
    fixed = {k: v for k, v in _get_preset(agent_class, preset).items() if k not in search_space}
    fixed |= flags.parse_hyperparameters(arguments, agent_class)
    first_seed = fixed.pop("seed", None) or 0
    result = rlbook.tune(
        functools.partial(agent_class, **fixed),
        env,
        search_space=search_space or None,
        seeds=range(first_seed, first_seed + seeds),
        path=out,
        **options,
    )
    click.echo(result.to_frame().to_string(index=False, na_rep="", float_format="{:.4g}".format))
    best_flags = " ".join(
        f"--{name.replace('_', '-')} {flags.format_value(value)}"
        for name, value in result.best_settings.items()
    )
    click.echo(f"Best score {result.best_score:.5g}, with {best_flags or 'unchanged settings'}")
    if result.interrupted:
        raise click.ClickException("Interrupted. Repeat the command to continue.")
