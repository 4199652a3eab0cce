"""What an agent's checkpoint contains, and how an agent is rebuilt from it."""

from os import PathLike
from typing import Any

import numpy as np

from rlbook.core import checkpoint
from rlbook.core.environment import EnvLike
from rlbook.core.environment.normalization import set_statistics
from rlbook.core.environment.saving import make_saved_env_factory
from rlbook.core.lazy_array import BLOCK_BYTES, LazyArray
from rlbook.core.migrations import migrate
from rlbook.core.space_structure import compute_fingerprint


def get_checkpoint_name(cls: type) -> str:
    """Return the name under which a class is saved, such as "dqn.C51" or "custom.MyAgent"."""
    package, _, rest = cls.__module__.partition(".")
    owner = rest.partition(".")[0] if package == "rlbook" else "custom"
    return f"{owner}.{cls.__name__}"


def describe_spaces(agent: Any) -> list[tuple[str, int]]:
    """Return the text and the fingerprint of the observation space, then of the action space."""
    spaces = agent.observation_space, agent.action_space
    return [(str(space), compute_fingerprint(space)) for space in spaces]


def save_agent(agent: Any, path: str | PathLike[str]) -> None:
    """Write the agent's environment, spaces, hyperparameters and state. See `Agent.save`."""
    with agent._restart_if_disturbed():
        env_description = agent._env_manager.describe_env()
    state = agent._state()
    for name, array in agent._arrays().items():
        if array.nbytes > BLOCK_BYTES and name in state:  # `load` then needs no second copy.
            state[name] = LazyArray.from_chunks([state[name]])
    settings = checkpoint.omit_code(agent.settings)
    contents = {"spaces": describe_spaces(agent), "settings": settings, "state": state}
    checkpoint.write(path, get_checkpoint_name(type(agent)), env_description | contents)


def load_agent(
    cls: Any, path: str | PathLike[str], env: EnvLike | None, changes: dict[str, Any]
) -> Any:
    """Construct an agent of class `cls` and apply the checkpoint to it. See `Agent.load`."""
    if (name := checkpoint.read_agent_name(path)) != (expected := get_checkpoint_name(cls)):
        raise ValueError(f"{path} holds a {name}, not a {expected}. Use rlbook.load(path).")
    saved = checkpoint.read(path)
    migrate(saved, checkpoint.read_format_version(path), cls)
    settings = checkpoint.merge_settings(cls._inherit_settings(saved["settings"]), changes)
    agent = cls(make_saved_env_factory(saved) if env is None else env, **settings)
    try:
        agent._apply_checkpoint(saved, path)
    except BaseException:
        agent.close()
        raise
    return agent


def restore_agent(agent: Any, saved: dict[str, Any], path: str | PathLike[str]) -> None:
    """Copy the checkpoint contents `saved` into a newly constructed agent.

    Raises:
        ValueError: If the agent's spaces or components differ from the saved ones.
    """
    pairs = zip(saved["spaces"], describe_spaces(agent), strict=True)
    for (saved_space, saved_fingerprint), (space, fingerprint) in pairs:
        if saved_fingerprint != fingerprint:
            raise ValueError(
                f"{path} was trained on the space {saved_space}, but env has {space}. "
                "Pass an environment with the saved spaces as env=."
            )
    try:
        agent._restore(saved["state"])
    except KeyError as error:
        raise ValueError(f"{path} does not fit these settings: it has no {error}.") from None
    for env in agent._get_envs():
        set_statistics(env, saved.get("env_statistics", {}))
    if agent.seed != saved["settings"]["seed"]:  # A new seed selects a different continuation.
        streams = np.random.default_rng(agent.seed).spawn(2)
        for rng, stream in zip((agent.rng, agent._act_rng), streams, strict=True):
            rng.bit_generator.state = stream.bit_generator.state
