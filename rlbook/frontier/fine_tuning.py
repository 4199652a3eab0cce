"""Starting a new task from the networks that an old one trained."""

from os import PathLike
from typing import Any

from rlbook.core import checkpoint
from rlbook.core.environment import EnvLike
from rlbook.core.persistence import describe_spaces, get_checkpoint_name
from rlbook.dqn.support import Support
from rlbook.nn import DeepAgent, Network, Normalizer, RewardScale, RunningMoments


def fine_tune(source: DeepAgent | str | PathLike[str], env: EnvLike, **changes: Any) -> DeepAgent:
    """Create an agent for a new task that starts with the networks of a trained one.

    Unlike `rlbook.load`, it omits the replay buffer, the optimizer state and the history, so
    schedules and warm-up restart.

    Args:
        source: A deep agent or its checkpoint.
        env: A Gymnasium id, an Env or a factory, with the same spaces.
        **changes: Hyperparameters to replace, such as `lr` or `seed`.

    Returns:
        The new agent.

    Raises:
        ValueError: If the spaces differ, or `changes` need other networks.
    """
    old = source if isinstance(source, DeepAgent) else load_deep_agent(source, env, changes)
    if not isinstance(old, DeepAgent):
        raise TypeError(f"fine_tune takes a deep agent or its checkpoint, not {old!r}.")
    new = type(old)(env, **old._inherit_settings(old.settings) | changes)
    spaces = zip(describe_spaces(old), describe_spaces(new), strict=True)
    for (old_space, old_fingerprint), (space, fingerprint) in spaces:
        if old_fingerprint != fingerprint:
            raise ValueError(f"source was trained on the space {old_space}, but env has {space}.")
    # A network's weights mean nothing without the statistics that scaled its inputs and outputs.
    transferable: Any = Network, Normalizer, RewardScale, RunningMoments, Support
    trained, untrained = (
        {name: x for name, x in agent._get_components().items() if isinstance(x, transferable)}
        for agent in (old, new)
    )
    if trained.keys() != untrained.keys():
        raise ValueError(f"These changes need the parts {list(untrained)}, not {list(trained)}.")
    for name, component in untrained.items():
        component.restore(trained[name].state())
    return new


def load_deep_agent(path: str | PathLike[str], env: EnvLike, changes: dict[str, Any]) -> DeepAgent:
    """Load a checkpoint of any deep agent on `env`."""
    # Importing rlbook.frontier has defined every deep agent of the earlier chapters.
    name, classes = checkpoint.read_agent_name(path), [DeepAgent]
    for agent_class in classes:
        if get_checkpoint_name(agent_class) == name:
            return agent_class.load(path, env, **changes)
        classes += agent_class.__subclasses__()
    raise TypeError(f"fine_tune takes a deep agent or its checkpoint, but {path} holds a {name}.")
