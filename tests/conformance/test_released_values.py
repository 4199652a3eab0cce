"""Released checkpoints keep their values and stored transitions, for each storage layout.

test_releases.py describes how to write the fixtures.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import rlbook
from rlbook import ac, dqn, pg, planning
from tests.conformance import tiny

FIXTURE_DIRECTORY = Path(__file__).parent / "releases"
REPLAY = {"hidden": (8,), "warmup": 8, "batch_size": 8, "buffer_size": 30, "train_every": 2}
ROLLOUT = {"hidden": (8,), "n_envs": 2, "rollout_steps": 16}
IMAGES = {"convolutions": ((2, 8, 8),)}
SMALL_ENCODER = {"convolutions": ((1, 4, 4),)}  # The default makes a file of 1 MB or more.

LAYOUTS = {
    "dqn_frames": (dqn.DQN, partial(tiny.Walk, "channels_last"), REPLAY | IMAGES),
    "dqn_one_hot": (dqn.DQN, partial(tiny.Walk, "multi_discrete"), REPLAY | {"n_step": 3}),
    "dqn_masks": (dqn.DQN, partial(tiny.Masked, "box"), REPLAY | {"action_mask": True}),
    "rainbow": (dqn.Rainbow, partial(tiny.Walk, "matrix"), REPLAY | {"n_atoms": 5}),
    "qrdqn": (dqn.QRDQN, partial(tiny.Walk, "unbounded"), REPLAY),
    "sac": (ac.SAC, partial(tiny.Walk, "box", "box"), REPLAY),
    "sac_one_step": (ac.SAC, partial(tiny.Walk, "mixed", "box"), REPLAY | {"n_step": 1}),
    "td3_images": (ac.TD3, partial(tiny.Walk, "channels_first", "box"), REPLAY | IMAGES),
    "ppo_mixed": (pg.PPO, partial(tiny.Walk, "mixed", "multi_discrete"), ROLLOUT),
    "dqn_camera": (dqn.DQN, partial(tiny.Walk, "camera"), REPLAY | SMALL_ENCODER),
    "ppo_color_stack": (pg.PPO, partial(tiny.Walk, "color_stack"), ROLLOUT | SMALL_ENCODER),
    "a2c_images": (pg.A2C, partial(tiny.Walk, "channels_last", "box"), ROLLOUT | IMAGES),
}


def measure_agent(agent, env):
    """Return the agent's values, actions, and sums of its replay columns."""
    mask = {"mask": [1, 1, 1]} if agent.action_mask else {}
    observations = [env.show(state) for state in range(tiny.N_STATES)]
    numbers = [agent.value(observation) for observation in observations]
    numbers += [np.sum(agent.act(observation, **mask)) for observation in observations]
    if hasattr(agent, "buffer_size"):
        batch = agent.buffer[np.arange(len(agent.buffer))]
        numbers += [np.sum(column, dtype=float) for column in batch if column is not None]
    return [*map(float, numbers), getattr(agent, "current_temperature", 0.0)]


def get_fixture_paths(name):
    paths = sorted(FIXTURE_DIRECTORY.glob(f"*/layouts/{name}.safetensors"))
    assert paths
    return paths


def read_expected_values(path):
    return json.loads(path.with_name("values.json").read_text())[path.stem]


@pytest.mark.parametrize("name", LAYOUTS)
def test_released_checkpoint_keeps_values_and_transitions(name):
    _, make_env, _ = LAYOUTS[name]
    for path in get_fixture_paths(name):
        agent = rlbook.load(path, make_env)
        expected = read_expected_values(path)
        assert measure_agent(agent, make_env()) == pytest.approx(expected, rel=1e-4, abs=1e-5)
        update_count = agent.updates
        agent.learn(32)
        assert agent.updates > update_count


def measure_alphazero(agent):
    return [agent.steps, float(np.abs(agent.net.get_weights()).sum())]


def test_released_alphazero_checkpoint_keeps_weights():
    for path in get_fixture_paths("alphazero"):
        agent = rlbook.load(path)
        assert measure_alphazero(agent) == pytest.approx(read_expected_values(path))
        assert agent.learn(episodes=4).total_steps > read_expected_values(path)[0]


def write_fixtures(output_directory):
    expected = {}
    for name, (agent_class, make_env, settings) in LAYOUTS.items():
        (agent := agent_class(make_env, seed=0, **settings)).learn(42)
        agent.save(output_directory / f"{name}.safetensors")
        expected[name] = measure_agent(agent, make_env())
    small = {"hidden": (8,), "simulations": 4, "n_envs": 4, "batch_size": 8, "buffer_size": 64}
    (agent := planning.AlphaZero(planning.TicTacToe(), seed=0, **small)).learn(episodes=8)
    agent.save(output_directory / "alphazero.safetensors")
    expected["alphazero"] = measure_alphazero(agent)
    (output_directory / "values.json").write_text(json.dumps(expected) + "\n")
