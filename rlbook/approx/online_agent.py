"""The loop of the linear agents that update after every step."""

from abc import abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from rlbook.approx.features import Active, Features
from rlbook.approx.linear_agent import LinearAgent
from rlbook.approx.updates import choose
from rlbook.core.runner import Mask, Runner, Transition
from rlbook.core.schedules import Schedule
from rlbook.core.settings import StepSize
from rlbook.core.spaces import Codec, Flattener, Indexer
from rlbook.jit import is_overridden

DEFAULT_ALPHA = Schedule.linear(0.3, 0.03, 100_000)
SCHEDULE_INTERVAL = 100


class FeatureCodec:
    """Encodes an observation as its feature vector, so that each is computed once.

    Only training may claim slots in a hashed table or update the range monitor, because `act` must
    not change the agent.
    """

    def __init__(self, point_codec: Flattener, features: Features, space: gym.Space) -> None:
        self._encode_point, self._features = point_codec.encode, features
        self.monitor, self.is_training = features.create_monitor(space), False

    def encode(self, member: Any) -> Active:
        """Return the nonzero features of an observation."""
        point = self._encode_point(member)
        if not self.is_training:
            return self._features.peek(point)
        if self.monitor:
            self.monitor.add(point)
        return self._features.active(point)


class TrainingCodec:
    """Calls the agent's codec, which may wrap its `FeatureCodec`, in training mode."""

    def __init__(self, codec: Codec, feature_codec: FeatureCodec) -> None:
        self._encode, self._feature_codec = codec.encode, feature_codec

    def encode(self, member: Any) -> Active:
        """Return the nonzero features of a training observation."""
        self._feature_codec.is_training = True
        try:
            return self._encode(member)
        finally:
            self._feature_codec.is_training = False


class OnlineAgent(LinearAgent):
    """A linear agent whose transitions hold feature vectors. An algorithm implements `_learn`.

    Schedules advance after each episode and every 100 steps.

    Args:
        alpha: The step size. It is divided by `features.overlap`: for tiles, the number of tilings.
    """

    alpha: StepSize | Schedule = DEFAULT_ALPHA

    @abstractmethod
    def _learn(self, step: Transition, alpha: float) -> None:
        """Update the weights from one transition. `alpha` is already divided by the overlap."""

    def _advance(self, until_step: int, until_episode: int) -> None:
        if is_overridden(self, OnlineAgent, "_choose", "_observe"):
            return super()._advance(until_step, until_episode)
        # The same loop, with the schedules evaluated once per block.
        runner, w, uniform = self.runners[0], self.weights, self.rng.random
        alpha, epsilon = self._now(self.alpha) / self.features.overlap, self._now(self.epsilon)
        x, mask = runner.current()
        for _ in range(
            min(until_step - self.steps, SCHEDULE_INTERVAL - self.steps % SCHEDULE_INTERVAL)
        ):
            step = runner.step(choose(w, x, mask, epsilon, uniform()))
            self._process_step(step, alpha)
            if step.terminated or step.truncated:
                break
            x, mask = step.next_observation, step.next_mask

    def _observe(self, step: Transition) -> None:
        alpha = self.alpha
        if isinstance(alpha, Schedule):  # Its value before the history counted this step.
            steps = (self.steps - 1) // SCHEDULE_INTERVAL * SCHEDULE_INTERVAL
            alpha = alpha(
                max(steps, 0), max(self.episodes - (step.terminated or step.truncated), 0)
            )
        self._process_step(step, alpha / self.features.overlap)

    def _process_step(self, step: Transition, alpha: float) -> None:
        if step.terminated and self._feature_codec.monitor:
            self._feature_codec.monitor.discard_last()
        try:
            self._learn(step, alpha)
        except FloatingPointError as error:
            raise FloatingPointError(f"Step {self.steps}: {error}") from None

    def _choose(self, x: Active, mask: Mask, explore: bool, rng: np.random.Generator) -> int:
        epsilon, uniform = (self._now(self.epsilon), rng.random()) if explore else (0.0, 0.0)
        return choose(self.weights, x, mask, epsilon, uniform)

    def _now(self, setting: float | Schedule) -> float:
        if not isinstance(setting, Schedule):
            return setting
        return setting(self.steps - self.steps % SCHEDULE_INTERVAL, self.episodes)

    def _codecs(self) -> tuple[FeatureCodec, Indexer]:
        point_codec, actions = super()._codecs()
        self._feature_codec = FeatureCodec(point_codec, self.features, self.observation_space)
        return self._feature_codec, actions

    def _make_runner(self, env: gym.Env) -> Runner:
        runner = super()._make_runner(env)
        runner.observations = TrainingCodec(self.observations, self._feature_codec)
        return runner

    def _get_feature_vector(self, observation: Any) -> Active:
        return self.observations.encode(observation)
