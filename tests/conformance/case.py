"""What a chapter says about each of its agents, in `cases_<chapter>.py`, to have it checked."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import rlbook
from rlbook.core.checkpoint import is_data
from tests.conformance import tiny


@dataclass(frozen=True, eq=False)
class Case:
    """One agent, with settings that make it cheap to train on the tiny environments.

    settings: keywords, or a function from the environment to keywords. The suite adds `seed`,
        `gamma`, `action_mask` and `backend`.
    observations, actions: the groups in `tiny.OBSERVATIONS` and `tiny.ACTIONS` that the agent
        takes, separated by spaces. It must reject the others. Most tests use the first named.
        A "?" before a group means that it is accepted, but too costly or pointless to train on.
    steps: enough to update a few times, and a whole number of rollouts.
    learn_steps: enough to solve `tiny.Boundaries` and `tiny.Choice`.
    learn_settings: what to change in `settings` for those two.
    value: (agent, observation) -> a state's value. By default `value`, else the best `q_values`.
    env: a factory, for an agent that needs a special environment, such as a game.
    variant: distinguishes several cases of one class.
    backend, seed: set by the suite.
    exempt: for each guarantee that cannot apply, its test's name without "test_", and why.
    """

    agent: type
    settings: Mapping | Callable = field(default_factory=dict)
    observations: str = "finite"
    actions: str = "discrete multi_discrete"
    steps: int = 32
    learn_steps: int = 600
    learn_settings: Mapping = field(default_factory=dict)
    value: Callable | None = None
    env: Callable | None = None
    variant: str = ""
    backend: str = ""
    seed: int = 0
    exempt: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self):
        chapter = self.agent.__module__.split(".")[1]
        return "-".join(filter(None, [chapter, self.agent.__name__, self.variant, self.backend]))

    @property
    def is_deep(self):
        return "backend" in self.agent.__dataclass_fields__

    def make_env(self, env_class=tiny.Walk, **options):
        """Return a tiny environment in the agent's usual spaces, or its special environment."""
        if self.env:
            return self.env()
        usual = {
            "observations": tiny.OBSERVATIONS[self.observations.split()[0]][0],
            "actions": tiny.ACTIONS[self.actions.split()[0]][0],
        }
        return env_class(**usual | options)

    def get_settings(self, env):
        settings = dict(self.settings(env) if callable(self.settings) else self.settings)
        return settings | ({"backend": self.backend} if self.backend else {})

    def build(self, make_env=None, **changes):
        """Return a new agent. It gets a factory, so that it can create several environments."""
        make_env = make_env or self.make_env
        return self.agent(make_env, **{"seed": self.seed} | self.get_settings(make_env()) | changes)

    def load(self, path, **changes):
        """Open a checkpoint, passing again what is code and so cannot be in it."""
        settings = self.get_settings(self.make_env())
        code = {name: value for name, value in settings.items() if not is_data(value)}
        is_builtin = self.agent.__module__.startswith("rlbook.")
        return (rlbook if is_builtin else self.agent).load(path, self.make_env, **code | changes)

    def get_state_value(self, agent, observation):
        if self.value:
            return float(self.value(agent, observation))
        if hasattr(agent, "value"):
            return float(agent.value(observation))
        return float(agent.q_values(observation).max())


def list_cases():
    """Return the cases of every chapter."""
    files = sorted(Path(__file__).parent.glob("cases_*.py"))
    modules = [importlib.import_module(f"tests.conformance.{file.stem}") for file in files]
    return [case for module in modules for case in module.CASES]
