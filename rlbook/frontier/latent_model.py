"""The vision and the memory of a world model, which learn from random episodes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, Self

import numpy as np
from scipy.special import logit

from rlbook.buffers import Rollout
from rlbook.core.environment import EnvLike
from rlbook.core.environment.manager import EnvManager
from rlbook.core.environment.saving import make_saved_env_factory
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, Positive, check
from rlbook.core.space_structure import compute_fingerprint
from rlbook.core.spaces import Indexer, recommend_agent
from rlbook.frontier.densities import bernoulli_loss, mixture_loss, vae_loss
from rlbook.frontier.experience import play_at_random
from rlbook.frontier.recurrent import GRU
from rlbook.frontier.vision import Foreground, MomentEncoder, scale_pixels
from rlbook.nn import MLP, Array, Network, Pixels, RunningMoments, namespace
from rlbook.nn.inputs import is_image
from rlbook.nn.normalizers import invert
from rlbook.planning.learner import Callbacks, Learner

MAX_PIXEL_COUNT = 4096  # The decoder is fully connected.
CHUNK_SIZE = 256  # Frames that are encoded at once.

Mixture = tuple[Array, Array, Array]
"""The logits, means and log standard deviations of a Gaussian mixture."""


class LatentModel(Learner):
    """A model of an environment with image observations, in a learned latent space.

    Vision is a variational autoencoder from a frame to a latent code z. Memory is a recurrent
    network with state h that predicts a Gaussian mixture for the next z, the reward and
    termination.

    Args:
        env: A Gymnasium id, an Env or a factory, with image observations and discrete actions.
        latent: Size of z.
        units: Size of h.
        components: Number of Gaussians for each element of z.
        hidden: Width of each hidden layer of the decoder and of the memory's output network.
        beta: Weight of the autoencoder's KL term. At 1, a single pixel is often not encoded.
        lr: Adam's learning rate. A number decays to 0 over the second half of each stage.
        batch_size: Frames or episodes in each update.
    """

    env: EnvLike = field(kw_only=False)
    latent: Fixed[Count] = 8
    units: Fixed[Count] = 32
    components: Fixed[Count] = 3
    hidden: Fixed[tuple[Count, ...]] = (64, 64)
    beta: Positive | Schedule = 0.1
    lr: Positive | Schedule = 5e-3
    batch_size: Count = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        self._env_manager = EnvManager(self.env)
        self.env = self._env = self._env_manager.env
        space = self._env.observation_space
        if not is_image(space) or math.prod(space.shape or ()) > MAX_PIXEL_COUNT:
            self.close()
            raise ValueError(
                f"WorldModel takes images of up to {MAX_PIXEL_COUNT:,} values, not {space}. Resize "
                "them with gymnasium.wrappers.ResizeObservation, or for vectors use planning.MPC."
            )
        self.frames = Pixels(space)
        self.actions = Indexer(self._env.action_space, recommend_agent(self._env.action_space))
        self.foreground, self.reward_moments = Foreground(self.frames.shape), RunningMoments()
        pixels, z, h = math.prod(self.frames.shape), self.latent, self.units
        self.encoder, self.decoder, self.memory = (
            self.framework.network(layers, self.rng)
            for layers in (
                MomentEncoder(self.foreground.feature_count, z),
                MLP((z, *self.hidden, pixels)),
                GRU(z + self.actions.n, h, MLP((h, *self.hidden, 3 * z * self.components + 2))),
            )
        )
        self._one_hot = np.eye(self.actions.n, dtype=np.float32)
        self.rollout: Rollout | None = None

    def collect(self, episodes: int) -> None:
        """Replace `rollout` with `episodes` random episodes, the only real steps in training."""
        if self._env_manager.is_closed:
            raise RuntimeError("This model is closed. To collect episodes, save it and load it.")
        episodes = check("episodes", episodes, Count)
        self.rollout = play_at_random(self._env, self.frames, self.actions, episodes, self.rng)

    def fit_vision(self, updates: int, *, callback: Callbacks = None) -> np.ndarray:
        """Train the autoencoder, and return each update's loss."""
        stage = self._train_vision(updates := check("updates", updates, Count))
        return self._run_training(stage, updates, None, callback, None)["vision"]

    def fit_memory(self, updates: int, *, callback: Callbacks = None) -> np.ndarray:
        """Train the memory, and return each update's loss."""
        stage = self._train_memory(updates := check("updates", updates, Count))
        return self._run_training(stage, updates, None, callback, None)["memory"]

    def compute_vision_loss(
        self, frames: Array, features: Array, moment_weights: Array, noise: Array, beta: Array
    ) -> Array:
        """Return the mean of `vae_loss`, with z = μ + σ · noise so that gradients reach μ and σ.

        Args:
            frames: Pixel values in [0, 1], shape (batch, values).
            features: The first result of `foreground` for the frames.
            moment_weights: Its second result.
            noise: Standard normal samples, shape (batch, latent).
            beta: The scalar weight of the KL term.
        """
        xp, posterior = namespace(frames), self.encoder(features, moment_weights)
        mean, log_std = posterior[:, : self.latent], posterior[:, self.latent :]
        logits = self.decoder(mean + xp.exp(log_std) * noise)
        return xp.mean(vae_loss(logits, frames, mean, log_std, beta))

    def compute_memory_loss(
        self, inputs: Array, h: Array, next_z: Array, outcome: Array, weight: Array
    ) -> Array:
        """Return the weighted mean of −log p(z′) + (r̂ − r)² − log p(terminated) over episodes.

        Args:
            inputs: z and the one-hot action, shape (steps, batch, latent + actions).
            h: The initial hidden state, shape (batch, units).
            next_z: Shape (steps, batch, latent).
            outcome: The standardized reward and the termination flag, shape (steps, batch, 2).
            weight: Each step's fraction of the loss, 0 for padding, shape (steps, batch).
        """
        xp = namespace(inputs)
        mixture, reward, termination_logit = self._split_outputs(self.memory(inputs, h)[0])
        losses = xp.mean(mixture_loss(*mixture, next_z), axis=-1) + (reward - outcome[..., 0]) ** 2
        return xp.sum(weight * (losses + bernoulli_loss(termination_logit, outcome[..., 1])))

    def predict_step(
        self, z: np.ndarray, h: np.ndarray, action: np.ndarray
    ) -> tuple[Mixture, np.ndarray, np.ndarray, np.ndarray]:
        """Run the memory for one step.

        Args:
            z: Shape (batch, latent).
            h: Shape (batch, units).
            action: Action indices, shape (batch,).

        Returns:
            The arguments of `sample_mixture` for the next z, the reward (batch,), the termination
            probability (batch,) and the next h.
        """
        inputs = np.concatenate([z, self._one_hot[action]], axis=1)
        outputs, h = self.memory.predict(inputs[None], h)
        mixture, reward, termination_logit = self._split_outputs(outputs[0])
        reward = self.reward_moments.mean + self.reward_moments.std * reward
        return mixture, reward, namespace(z).sigmoid(termination_logit), h

    def sample_initial_codes(self, count: int) -> np.ndarray:
        """Sample z for the first frames of `count` collected episodes, shape (count, latent)."""
        rollout, ends, lengths = self._get_episodes()
        frames = rollout.observation[self.rng.choice(ends - lengths + 1, count)]
        return self._sample_latent(self._encode_frames(frames))

    @property
    def max_episode_length(self) -> int:
        """The length of the longest collected episode."""
        return int(self._get_episodes()[2].max())

    def encode(self, observation: Any) -> np.ndarray:
        """Return the posterior mean of z for one frame, shape (latent,)."""
        return self._encode_frames(self.frames.encode(observation)[None])[0, : self.latent]

    def decode(self, z: np.ndarray) -> np.ndarray:
        """Return frames in [0, 1], shape (..., channels, height, width), for z (..., latent)."""
        logits = self.decoder.predict(np.reshape(z, (-1, self.latent)).astype(np.float32))
        return namespace(logits).sigmoid(logits).reshape(*np.shape(z)[:-1], *self.frames.shape)

    def close(self) -> None:
        """Close the environment, unless it was passed in as an Env."""
        self._env_manager.close(())

    def _train_vision(self, updates: int) -> Iterator[None]:
        rollout, ends, _ = self._get_episodes()
        pixels = scale_pixels(np.concatenate([rollout.observation, rollout.next_observation[ends]]))
        if not self.foreground.mass:  # Only once, because the weights depend on it.
            self.foreground.fit(pixels[self.rng.integers(len(pixels), size=CHUNK_SIZE)])
            # The decoder's last bias starts at the mean frame, so z need not encode that.
            weights, mean_frame = self.decoder.get_weights(), pixels.mean(axis=0).ravel()
            weights[-len(mean_frame) :] = logit(mean_frame.clip(1e-3, 1 - 1e-3))
            self.decoder.set_weights(weights)

        def sample_batch() -> tuple[np.ndarray, ...]:
            batch = pixels[self.rng.integers(len(pixels), size=self.batch_size)]
            noise = self.rng.standard_normal((self.batch_size, self.latent), np.float32)
            beta = np.array(self._get_current(self.beta), np.float32)
            return batch.reshape(len(batch), -1), *self.foreground(batch), noise, beta

        loss, networks = self.compute_vision_loss, (self.encoder, self.decoder)
        yield from self._minimize_loss("vision", loss, sample_batch, updates, *networks)

    def _train_memory(self, updates: int) -> Iterator[None]:
        rollout, ends, lengths = self._get_episodes()
        posteriors = self._encode_frames(rollout.observation)
        next_posteriors = self._encode_frames(rollout.next_observation)
        self.reward_moments.update(rollout.reward)
        rewards = (rollout.reward - self.reward_moments.mean) * invert(self.reward_moments.std)
        outcomes = np.column_stack([rewards, rollout.terminated]).astype(np.float32)
        time = np.arange(lengths.max())[:, None]

        def sample_batch() -> tuple[np.ndarray, ...]:
            episodes = self.rng.integers(len(ends), size=self.batch_size)
            indices = ends[episodes] - np.maximum(lengths[episodes] - 1 - time, 0)
            mask = (time < lengths[episodes]).astype(np.float32)  # Short episodes are padded.
            z, next_z = map(self._sample_latent, (posteriors[indices], next_posteriors[indices]))
            inputs = np.concatenate([z, self._one_hot[rollout.action[indices]]], -1)
            h = np.zeros((self.batch_size, self.units), np.float32)
            return inputs, h, next_z, outcomes[indices], mask / mask.sum()

        loss = self.compute_memory_loss
        yield from self._minimize_loss("memory", loss, sample_batch, updates, self.memory)

    def _minimize_loss(
        self, metric: str, loss: Callable, sample_batch: Callable, updates: int, *networks: Network
    ) -> Iterator[None]:
        optimizer = self.framework.adam(*networks, lr=self._get_current(self.lr), max_grad_norm=5.0)
        step = self.framework.compile(lambda *batch: optimizer.minimize(lambda: loss(*batch)))
        for update in range(updates):
            decay = 1 if isinstance(self.lr, Schedule) else min(1, 2 - 2 * update / updates)
            optimizer.set_lr(decay * self._get_current(self.lr))
            if not math.isfinite(value := step(*sample_batch())):
                raise FloatingPointError(f"Update {update + 1}: the {metric} loss is not finite.")
            self._record_step(**{metric: value})
            yield

    def _split_outputs(self, outputs: Array) -> tuple[Mixture, Array, Array]:
        """Return the mixture's (logits, mean, log_std), the reward and the termination logit."""
        shape = (*outputs.shape[:-1], 3, self.latent, self.components)
        parts = namespace(outputs).reshape(outputs[..., 2:], shape)
        mixture = parts[..., 0, :, :], parts[..., 1, :, :], parts[..., 2, :, :]
        return mixture, outputs[..., 0], outputs[..., 1]

    def _encode_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return the posterior's mean and then its log_std, shape (frames, 2 · latent)."""
        chunks = (frames[start : start + CHUNK_SIZE] for start in range(0, len(frames), CHUNK_SIZE))
        inputs = (self.foreground(scale_pixels(chunk)) for chunk in chunks)
        return np.concatenate([self.encoder.predict(*each) for each in inputs])

    def _sample_latent(self, posterior: np.ndarray) -> np.ndarray:
        mean, log_std = np.split(posterior, 2, axis=-1)
        return mean + np.exp(log_std) * self.rng.standard_normal(mean.shape, np.float32)

    def _get_episodes(self) -> tuple[Rollout, np.ndarray, np.ndarray]:
        """Return `rollout`, and the last index and the length of each of its episodes."""
        if self.rollout is None:
            raise ValueError("No episodes have been collected. Call collect or learn first.")
        ends = np.flatnonzero(self.rollout.last)
        return self.rollout, ends, np.diff(ends, prepend=-1)

    def _get_space_fingerprints(self) -> list[int]:
        spaces = self._env.observation_space, self._env.action_space
        return [compute_fingerprint(space) for space in spaces]

    def _get_components(self) -> dict[str, Any]:
        names = "foreground", "encoder", "decoder", "memory", "reward_moments"
        return super()._get_components() | {name: getattr(self, name) for name in names}

    def _get_state(self) -> dict[str, Any]:
        return self._env_manager.describe_env() | {
            "spaces": self._get_space_fingerprints(),
            "rollout": self.rollout and self.rollout._asdict(),
        }

    def _restore_state(self, saved: dict[str, Any]) -> None:
        self.rollout = saved["rollout"] and Rollout(**saved["rollout"])

    @classmethod
    def _construct(cls, saved: dict[str, Any], env: Any, settings: dict[str, Any]) -> Self:
        model = cls(make_saved_env_factory(saved) if env is None else env, **settings)
        if model._get_space_fingerprints() != saved["spaces"]:
            model.close()
            raise ValueError(f"The checkpoint was trained on other spaces than those of {env}.")
        return model
