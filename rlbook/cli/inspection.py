"""`rlbook list` and `rlbook diagnose`."""

import sys
import textwrap

import click
import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlbook
from rlbook.cli.group import main
from rlbook.core.docstrings import list_parameters, read_own_sections
from rlbook.experiments import registry

_OBSERVATIONS: dict[str, gym.Space] = {
    "finite": spaces.Discrete(4),
    "bounded": spaces.Box(-1, 1, (2,)),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    "images": spaces.Box(0, 255, (84, 84, 1), np.uint8),
    "goals": spaces.Dict(
        {key: spaces.MultiBinary(64) for key in ("observation", "achieved_goal", "desired_goal")}
    ),
}
_ACTIONS = {"discrete": spaces.Discrete(2)} | {
    k: _OBSERVATIONS[k] for k in ("bounded", "unbounded")
}


@main.command("list")
@click.argument("agent_name", metavar="[AGENT]", required=False)
def list_agents(agent_name: str | None) -> None:
    """List the agents and the spaces they support, or one agent's hyperparameters."""
    if agent_name:
        agent_class = registry.find_agent(agent_name)
        click.echo(f"{read_own_sections(agent_class)['']}\n")
        for parameter in list_parameters(agent_class)[1:]:  # The first is the environment.
            flag, default = parameter.name.replace("_", "-"), parameter.default or "required"
            click.echo(f"--{flag:<22} {default:<14} {parameter.valid_values}")
            click.echo(textwrap.indent(textwrap.fill(parameter.meaning, 92), " " * 4))
        click.echo(f"\nPresets: {', '.join(agent_class.presets) or 'none'}")
        return
    click.echo(f"{'AGENT':<32} {'OBSERVATIONS':<36} ACTIONS")
    for name, agent_class in registry.iterate_agents():
        supported = [
            (observation_label, action_label)
            for observation_label, observation_space in _OBSERVATIONS.items()
            for action_label, action_space in _ACTIONS.items()
            if not agent_class.get_unsupported_space_reason(observation_space, action_space)
        ]
        observations, actions = (list(dict.fromkeys(p[i] for p in supported)) for i in (0, 1))
        # "goals" is listed only for agents that require it. To the others it is an ordinary Dict.
        observations = [label for label in observations if label != "goals"] or observations
        click.echo(f"{name:<32} {', '.join(observations):<36} {', '.join(actions)}")


@main.command()
@click.argument("env_id", metavar="ENV")
def diagnose(env_id: str) -> None:
    """Check an environment for defects that prevent learning. Exits with 1 if there are any."""
    click.echo(diagnosis := rlbook.diagnose(env_id))
    sys.exit(bool(diagnosis.problems))
