"""From one seed, every variant makes the same first 50 updates in both frameworks."""

import numpy as np
import pytest

from rlbook import dqn

pytest.importorskip("tensorflow")


@pytest.mark.parametrize(
    ("agent_class", "settings"),
    [
        (dqn.DQN, {}),
        (dqn.DQN, {"double": True, "dueling": True, "prioritized": "rank", "n_step": 3}),
        (dqn.DQN, {"noisy": True, "prioritized": True, "kappa": 1.0, "max_grad_norm": 1.0}),
        (dqn.DQN, {"noisy": True, "noisy_everywhere": True}),
        (dqn.DQN, {"weight_decay": 0.5}),
        (dqn.C51, {}),
        (dqn.QRDQN, {}),
        (dqn.Rainbow, {}),
    ],
)
def test_fifty_updates_agree(agent_class, settings):
    weights = []
    for backend in ("torch", "tensorflow"):
        small = {"hidden": (16, 16), "lr": 1e-3, "warmup": 100, "train_every": 1, "batch_size": 32}
        agent = agent_class("CartPole-v1", seed=400, backend=backend, **small | settings)
        start = agent.weights()["online"]
        agent.learn(149)
        assert agent.updates == 50
        weights.append(agent.weights()["online"])
    assert np.abs(weights[0] - weights[1]).max() < 1e-4 < 0.01 < np.abs(weights[0] - start).max()
