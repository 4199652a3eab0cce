"""The imagination-augmented agent (Weber and others, 2017), trained by PPO."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbook.core.environment import EnvLike, open_env
from rlbook.core.settings import Count, Fixed, check
from rlbook.core.spaces import Flattener, Indexer, recommend_agent
from rlbook.frontier.distillation import distillation_loss
from rlbook.frontier.experience import play_at_random
from rlbook.frontier.recurrent import GRU
from rlbook.frontier.value_expansion import Model
from rlbook.nn import (
    MLP,
    Array,
    Network,
    Vectors,
    load_backend,
    mean,
    namespace,
    require_same_shape,
)
from rlbook.nn.backend import BackendName
from rlbook.nn.inputs import is_image
from rlbook.nn.layers import Weights
from rlbook.pg import PPO
from rlbook.pg.actions import OneChoice
from rlbook.pg.policy_agent import Batch
from rlbook.planning.dynamics import Dynamics
from rlbook.planning.regressors import NeuralNetwork

MAX_ACTION_COUNT = 32  # Each action has a rollout of its own.


def learn_model(
    env: EnvLike,
    episodes: int = 300,
    updates: int = 2000,
    *,
    hidden: tuple[int, ...] = (64, 64),
    seed: int | None = None,
    backend: BackendName = "torch",
) -> Model:
    """Fit a model for `I2A` to episodes of random actions.

    Args:
        env: A Gymnasium id, an Env or a factory, with discrete actions.
        episodes: Number of episodes to collect.
        updates: Number of gradient steps.
        hidden: Width of each hidden layer.
        seed: Seed of the episodes and of training.
        backend: "torch" or "tensorflow".

    Returns:
        A function from states and one-hot actions to next states, rewards and terminations.
    """
    episodes, updates = check("episodes", episodes, Count), check("updates", updates, Count)
    rng = np.random.default_rng(seed)
    with open_env(env) as opened:
        states = Flattener(opened.observation_space)
        actions = Indexer(opened.action_space, recommend_agent(opened.action_space))
        rollout = play_at_random(opened, states, actions, episodes, rng)
    sizes = states.size + actions.n, *hidden, states.size + 2
    network = NeuralNetwork(load_backend(backend), sizes, rng, 3e-3, 128, updates)
    dynamics, one_hot = (
        Dynamics(network, states.low, states.high),
        np.eye(actions.n)[rollout.action],
    )
    dynamics.fit(rollout.observation, one_hot, *rollout[2:5], rng)
    return dynamics.predict


def imagine(
    model: Model, policy: Callable, states: np.ndarray, actions: int, depth: int
) -> tuple[np.ndarray, np.ndarray]:
    """Roll out the model once for each first action, and follow `policy` after it.

    Args:
        model: Maps states and one-hot actions to next states, rewards and terminations.
        policy: Maps states to action indices.
        states: Shape (batch, size).
        actions: Number of actions.
        depth: Steps in each rollout.

    Returns:
        States, shape (batch, actions, depth, size), and rewards, shape (batch, actions, depth).
        Each reward is multiplied by the probability that the episode has not terminated.

    Raises:
        ValueError: If the model's rewards or terminations are not vectors.
    """
    one_hot, shape = np.eye(actions, dtype=np.float32), (len(states), actions, depth)
    state, chosen = states.repeat(actions, axis=0), np.tile(np.arange(actions), len(states))
    continuation, path, rewards = np.ones(len(state), np.float32), [], []
    for step in range(depth):
        state, reward, termination = model(state, one_hot[policy(state) if step else chosen])
        require_same_shape(batch=continuation, model_reward=reward, model_termination=termination)
        path.append(state)
        rewards.append(continuation * reward)
        continuation = continuation * (1 - termination)
    return np.stack(path, axis=1).reshape(*shape, -1), np.stack(rewards, axis=1).reshape(shape)


@dataclass(frozen=True)
class TwoPaths:
    """`head` reads the observation beside a code for each imagined rollout, from one encoder.

    Takes (batch, size + actions · depth · (size + 1)): the observation, then the rollouts.
    """

    size: int
    actions: int
    depth: int
    encoder: GRU
    head: MLP

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        return self.encoder.initial_weights(rng) + self.head.initial_weights(rng)

    def __call__(self, weights: Weights, x: Array) -> Array:
        xp = namespace(x)
        rollouts = xp.reshape(x[:, self.size :], (-1, self.depth, self.size + 1))
        initial_state = xp.zeros_like(xp.tile(rollouts[:, 0, :1], (1, self.encoder.units)))
        codes, _ = self.encoder(weights, xp.permute_dims(rollouts, (1, 0, 2)), initial_state)
        codes = xp.reshape(codes[-1], (x.shape[0], -1))
        return self.head(weights, xp.concat([x[:, : self.size], codes], axis=1))


class I2A(PPO):
    """PPO whose network also reads imagined rollouts, and learns how to interpret them.

    Args:
        model: Maps flattened states and one-hot actions to next states, rewards and termination
            probabilities, as the result of `learn_model` does. It is not trained.
        depth: Steps of each imagined rollout. After the first, a distilled policy acts.
        code_size: Length of the vector that encodes each rollout.

    References:
        Weber et al. (2017), Imagination-Augmented Agents for Deep Reinforcement Learning.
    """

    model: Callable
    depth: Fixed[Count] = 3
    code_size: Fixed[Count] = 8
    shared: bool = True

    def build(self) -> None:
        super().build()
        sizes = *self.observations.shape, self.hidden[0] if self.hidden else 32, self.actions.n
        self.rollout_policy = self.framework.network(MLP(sizes), self.rng)
        self.rollout_optimizer = self.make_optimizer(self.rollout_policy, name="distill", lr=1e-2)

    def make_mlp(self, output_count: int, module: Any, last_gain: float) -> Network:
        if module is not None or self.encoder is not None:
            raise ValueError("I2A builds its own two paths, so it takes no network or encoder.")
        (size,), actions, code = self.observations.shape, self.actions.n, self.code_size
        encoder = GRU(size + 1, 2 * code, MLP((2 * code, code)))
        sizes = size + actions * code, *self.hidden, output_count
        head = MLP(sizes, self.activation, last_gain=last_gain)
        return self.framework.network(TwoPaths(size, actions, self.depth, encoder, head), self.rng)

    def add_imagination(self, observations: Array) -> Array:
        """Return the input of `TwoPaths`: normalized observations, then their imagined rollouts."""
        if observations.shape[1] > self.observations.shape[0]:  # A training batch has them already.
            return observations

        def policy(states: np.ndarray) -> np.ndarray:
            return self.rollout_policy(self.normalizer(states)).argmax(axis=1)

        states, rewards = imagine(self.model, policy, observations, self.actions.n, self.depth)
        rollouts = np.concatenate([self.normalizer(states), rewards[..., None]], axis=-1)
        rollouts = rollouts[:, :, ::-1]  # The encoder reads the last step first, like a backup.
        both = self.normalizer(observations), rollouts.reshape(len(observations), -1)
        return np.concatenate(both, axis=1, dtype=np.float32)

    def compute_policy(self, observations: Array, masks: Array | None) -> Any:
        return super().compute_policy(self.add_imagination(observations), masks)

    def predict_values(self, observations: np.ndarray) -> np.ndarray:
        return super().predict_values(self.add_imagination(observations))

    def update_networks(self, batch: Batch) -> None:
        inputs = self.add_imagination(batch.observation)
        super().update_networks(batch._replace(observation=inputs))
        logits = self.compute_policy(inputs, batch.mask).logits
        for _ in range(self.epochs):
            normalized = self.normalizer(batch.observation)
            self.rollout_optimizer.minimize(self.compute_distillation_loss, normalized, logits)

    def compute_distillation_loss(self, observations: Array, logits: Array) -> Array:
        """Return the divergence of the rollout policy from the agent's policy."""
        return mean(distillation_loss(self.rollout_policy(observations), logits, 1.0))

    def _codecs(self) -> tuple[Vectors, OneChoice]:
        if is_image(self.observation_space):
            raise ValueError("I2A takes vectors. Wrap a small image in FlattenObservation.")
        actions = OneChoice(self.action_space, recommend_agent(self.action_space))
        if actions.n > MAX_ACTION_COUNT:
            raise ValueError(
                f"I2A takes {MAX_ACTION_COUNT} actions at most, not {actions.n}. Use PPO."
            )
        return Vectors(self.observation_space, rescale=False), actions
