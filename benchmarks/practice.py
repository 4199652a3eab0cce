"""Process CPU time of the features in docs/practice.md, at two sizes, beside Stable-Baselines3.

    OMP_NUM_THREADS=1 python benchmarks/practice.py [FEATURE ...]
    OMP_NUM_THREADS=1 python benchmarks/practice.py scores

Both libraries get equal layer widths, batch sizes and update counts. Each call runs once before it
is timed, so that imports and compilation are excluded.
"""

import contextlib
import io
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import gymnasium_robotics
import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch
from popgym.envs.repeat_previous import RepeatPreviousEasy
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env

import rlbook
from rlbook import ac, dqn, pg
from rlbook.nn.layers import NATURE_CONVOLUTIONS

Calls = tuple[Callable[[], Any], Callable[[], Any] | None]
ROLLOUT = {"n_envs": 8, "rollout_steps": 512, "batch_size": 128, "epochs": 4, "seed": 0}
SB3_ROLLOUT: dict[str, Any] = {"n_steps": 64, "batch_size": 128, "n_epochs": 4, "seed": 0}


def make_camera_env(side: int) -> gym.Env:
    """CartPole's state beside a constant image."""
    env, image = gym.make("CartPole-v1"), np.full((side, side, 3), 9, np.uint8)
    space = {"image": gym.spaces.Box(0, 255, image.shape, np.uint8), "state": env.observation_space}
    return gym.wrappers.TransformObservation(
        env, lambda state: {"image": image, "state": state}, gym.spaces.Dict(space)
    )


def make_training_calls(agent: rlbook.Agent, peer_model: Any, steps: int) -> Calls:
    return (
        partial(agent.learn, steps, progress=False),
        partial(peer_model.learn, steps, reset_num_timesteps=False),
    )


def make_ppo_pair(width: int) -> tuple[pg.PPO, sb3.PPO]:
    peer_model = sb3.PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [width] * 2})
    return pg.PPO("CartPole-v1", hidden=(width,) * 2), peer_model


def prepare_export(width: int) -> Calls:
    """One export. SB3 has no exporter, so PyTorch's is applied to its actor."""
    agent, peer_model = make_ppo_pair(width)
    actor = torch.nn.Sequential(
        peer_model.policy.mlp_extractor.policy_net, peer_model.policy.action_net
    )
    export = partial(torch.onnx.export, actor.eval(), (torch.zeros(2, 4),), "peer.onnx")
    return partial(rlbook.export_onnx, agent, "rlbook.onnx"), export


def prepare_act_batch(batch_size: int) -> Calls:
    """200 batches of greedy actions."""
    (agent, peer_model), batch = make_ppo_pair(64), np.zeros((batch_size, 4), np.float32)
    return (
        lambda: [agent.act_batch(batch) for _ in range(200)],
        lambda: [peer_model.predict(batch, deterministic=True) for _ in range(200)],
    )


def prepare_mixed(side: int) -> Calls:
    """512 steps of PPO on an image and a vector, with one set of SB3's convolutions."""
    make_env = partial(make_camera_env, side)
    agent = pg.PPO(
        make_env, convolutions=NATURE_CONVOLUTIONS, hidden=(64, 64), shared=True, **ROLLOUT
    )
    layers = {"net_arch": [64, 64], "features_extractor_kwargs": {"cnn_output_dim": 64}}
    peer_model = sb3.PPO(
        "MultiInputPolicy", make_vec_env(make_env, 8), policy_kwargs=layers, **SB3_ROLLOUT
    )
    return make_training_calls(agent, peer_model, 512)


def prepare_recurrent(size: int) -> Calls:
    """1,024 steps of CartPole, with one recurrent layer for both actor and critic."""
    agent = pg.RecurrentPPO(
        "CartPole-v1", memory_size=size, hidden=(64, 64), sequence_length=64, **ROLLOUT
    )
    layers = {
        "lstm_hidden_size": size,
        "shared_lstm": True,
        "enable_critic_lstm": False,
        "net_arch": [64],
    }
    env = make_vec_env("CartPole-v1", 8)
    peer_model = sb3_contrib.RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=layers, **SB3_ROLLOUT)
    return make_training_calls(agent, peer_model, 1024)


def prepare_hindsight(width: int) -> Calls:
    """150 steps and updates of SAC on PointMaze."""
    gym.register_envs(gymnasium_robotics)
    make_env = partial(gym.make, "PointMaze_UMaze-v3", max_episode_steps=50)
    updates: dict[str, Any] = {"batch_size": 128, "warmup": 50, "train_every": 1, "policy_delay": 1}
    agent = ac.SAC(make_env, hindsight=True, hidden=(width,) * 2, **updates)
    peer_model = sb3.SAC(
        "MultiInputPolicy",
        make_env(),
        replay_buffer_class=sb3.HerReplayBuffer,
        learning_starts=50,
        batch_size=128,
        policy_kwargs={"net_arch": [width] * 2},
    )
    return make_training_calls(agent, peer_model, 150)


def prepare_save_best(episodes: int) -> Calls:
    """One evaluation on Pendulum, and one checkpoint."""
    agent, peer_model = pg.PPO("Pendulum-v1"), sb3.PPO("MlpPolicy", "Pendulum-v1").learn(0)

    def run_eval_callback() -> None:
        options: dict[str, Any] = {"n_eval_episodes": episodes, "eval_freq": 1, "verbose": 0}
        callback = EvalCallback(make_vec_env("Pendulum-v1"), best_model_save_path=".", **options)
        callback.init_callback(peer_model)
        callback.on_step()

    def run_save_best() -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove("best.safetensors")
        rlbook.SaveBest(1, "best.safetensors", episodes=episodes)(agent)

    return run_save_best, run_eval_callback


def prepare_minari(steps: int) -> Calls:
    """Reading a dataset into a replay buffer, for which SB3 has no function."""
    name, agent = f"car/steps{steps}-v0", dqn.DQN("MountainCar-v0", buffer_size=steps)
    rlbook.record_dataset(lambda _: 0, name, "MountainCar-v0", episodes=steps // 200)
    return partial(rlbook.fill_replay_buffer, agent, name), None


FEATURES: dict[str, tuple[Callable[[int], Calls], str, tuple[int, int]]] = {
    "export": (prepare_export, "layer width", (64, 512)),
    "act_batch": (prepare_act_batch, "batch size", (16, 4096)),
    "mixed": (prepare_mixed, "image side", (40, 84)),
    "recurrent": (prepare_recurrent, "state size", (64, 256)),
    "hindsight": (prepare_hindsight, "layer width", (64, 256)),
    "save_best": (prepare_save_best, "episodes", (2, 20)),
    "minari": (prepare_minari, "transitions", (5000, 50_000)),
}


def measure_cpu_seconds(call: Callable[[], Any]) -> float:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        call()
        start = time.process_time()
        call()
    return time.process_time() - start


def make_position_only_cartpole() -> gym.Env:
    """CartPole without its two velocities."""
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], space)


def print_memory_scores() -> None:
    """Print the greedy return with default hyperparameters, on two tasks that need memory."""
    runs = [(pg.RecurrentPPO, 4), (pg.RecurrentPPO, 5), (pg.RecurrentPPO, 6), (pg.PPO, 1)]
    for env in RepeatPreviousEasy, make_position_only_cartpole:
        for agent_class, seed in runs:
            agent = agent_class(env, seed=seed)
            is_long = env is RepeatPreviousEasy and agent_class is pg.RecurrentPPO
            for steps in (100_000, 150_000) if is_long else (100_000,):
                agent.learn(steps, progress=False)
                print(f"{env.__name__}, {agent}: {rlbook.evaluate(agent, seed=0).mean:.3g}")


def print_maze_scores() -> None:
    """Print the fraction of episodes in which SAC reaches PointMaze's goal, after 10,000 steps."""
    gym.register_envs(gymnasium_robotics)
    for hindsight, seed in (True, 1), (True, 2), (True, 3), (False, 1):
        agent = ac.SAC("PointMaze_UMaze-v3", hindsight=hindsight, seed=seed)
        agent.learn(10_000, progress=False)
        success = (rlbook.evaluate(agent, episodes=100, seed=1).returns > 0).mean()
        print(f"PointMaze, {hindsight=}: {success:.0%}", flush=True)


def main(names: list[str]) -> None:
    print("| Feature | Size | rlbook, s | SB3, s | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["MINARI_DATASETS_PATH"] = directory
        for name in names or FEATURES:
            prepare, unit, sizes = FEATURES[name]
            for size in sizes:
                seconds, peer_seconds = (
                    call and measure_cpu_seconds(call) for call in prepare(size)
                )
                peer_cells = (
                    f"{peer_seconds:.3g} | {peer_seconds / seconds:.1f}×" if peer_seconds else " | "
                )
                print(f"| {name} | {unit} {size:,} | {seconds:.3g} | {peer_cells} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["scores"]:
        print_memory_scores()
        print_maze_scores()
    else:
        main(sys.argv[1:])
