"""Milliseconds for one environment step and one update, beside Stable-Baselines3.

Both libraries get the same network, batch size, loss and gradient clipping, and the peer gets the
better of one thread and two. Each figure is a median over interleaved measurement intervals.
"""

import functools
from collections.abc import Callable
from typing import Any

import sb3_peer
import torch
from result_row import ResultRow
from stable_baselines3 import DQN
from timing import time_interleaved

from rlbook import ac, dqn, envs

WARMUP, BACKENDS = 100, ("torch", "tensorflow")
WORKLOADS = [("DQN", 64, 64), ("DQN", 256, 256), ("SAC", 64, 128), ("SAC", 256, 256)]
ENV_IDS = {"DQN": "CartPole-v1", "SAC": "Pendulum-v1"}
ATARI = {"buffer_size": 10_000, "batch_size": 32}


def make_learner(name: str, width: int, batch_size: int, backend: str) -> Callable[[int], object]:
    agent_class, settings = ac.SAC, {"n_step": 1, "policy_delay": 1}
    if name == "DQN":
        agent_class = dqn.DQN
        settings = {"kappa": 1.0, "max_grad_norm": 10, "tau": 1.0, "target_every": 10}
        settings |= {
            "epsilon": 0.04,
            "weight_decay": 0.0,
            "n_step": 1,
            "double": False,
            "dueling": False,
        }
    agent = agent_class(
        ENV_IDS[name],
        seed=0,
        hidden=(width, width),
        batch_size=batch_size,
        warmup=WARMUP,
        train_every=1,
        gradient_steps=1,
        layer_norm=False,
        backend=backend,
        **settings,
    )
    agent.learn(WARMUP + 30, progress=False)
    return functools.partial(agent.learn, progress=False)


def make_atari_learner(backend: str, device: str) -> Callable[[int], object]:
    settings = ATARI | {"warmup": WARMUP, "epsilon": 0.01, "backend": backend, "device": device}
    agent = dqn.DQN.from_preset("nature", envs.atari("Pong"), seed=0, **settings)
    agent.learn(WARMUP + 30, progress=False)
    return functools.partial(agent.learn, progress=False)


def make_peer_learner(name: str, width: int, batch_size: int) -> Callable[[int], object]:
    settings: dict[str, Any] = {"exploration_initial_eps": 0.04} if name == "DQN" else {}
    model = sb3_peer.build(
        name,
        ENV_IDS[name],
        seed=0,
        policy_kwargs={"net_arch": [width, width]},
        batch_size=batch_size,
        learning_starts=WARMUP,
        train_freq=1,
        gradient_steps=1,
        **settings,
    )
    return warm_up_peer(model)


def make_atari_peer_learner(device: str) -> Callable[[int], object]:
    """Return SB3's DQN, whose defaults are the Nature network and an update every 4 steps.

    Like RL Zoo's DQN it steps one emulator. The rlbook preset steps eight.
    """
    settings = ATARI | {"learning_starts": WARMUP, "exploration_initial_eps": 0.01}
    return warm_up_peer(DQN("CnnPolicy", envs.atari("Pong"), seed=0, device=device, **settings))


def warm_up_peer(model: Any) -> Callable[[int], object]:
    model.learn(WARMUP + 30)
    return functools.partial(model.learn, reset_num_timesteps=False)


def compare_learners(
    workload: str, learners: list[Callable[[int], object]], steps: int, target: int
) -> list[ResultRow]:
    """Time `learners`: the peer's, then rlbook's on PyTorch and optionally on TensorFlow."""
    entries = [(1, learners[0]), *((2, learn) for learn in learners)]
    calls = (functools.partial(sb3_peer.on_threads, *entry, steps) for entry in entries)
    costs = [1000 * seconds / steps for seconds, _ in time_interleaved(*calls, min_seconds=25.0)]
    peer_cost, rlbook_costs = min(costs[:2]), costs[2:]
    return [
        ResultRow(f"{workload}, {backend}", "ms", cost, "SB3", peer_cost, target)
        for backend, cost in zip(BACKENDS, rlbook_costs, strict=False)
    ]


def compare_on_atari(
    device: str, backends: tuple[str, ...], steps: int, target: int
) -> list[ResultRow]:
    learners = [
        make_atari_peer_learner(device),
        *(make_atari_learner(name, device) for name in backends),
    ]
    return compare_learners(f"DQN on Pong, Nature network, {device}", learners, steps, target)


def measure_rows() -> list[ResultRow]:
    rows = []
    for name, width, batch_size in WORKLOADS:
        learners = [make_peer_learner(name, width, batch_size)]
        learners += [make_learner(name, width, batch_size, backend) for backend in BACKENDS]
        workload, steps = (
            f"{name} {width}-{width}, batch {batch_size}",
            300 if name == "DQN" else 100,
        )
        rows += compare_learners(workload, learners, steps, target=4 if width == 64 else 2)
    rows += compare_on_atari("cpu", BACKENDS, steps=64, target=0)
    if torch.cuda.is_available():
        rows += compare_on_atari("cuda", ("torch",), steps=640, target=5)
    return rows
