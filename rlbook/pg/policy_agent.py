"""The policy network and the batches that the deep policy-gradient agents share."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from rlbook.buffers import Rollout
from rlbook.core.masks import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Fixed, NonNegative, Positive
from rlbook.core.transitions import Transitions
from rlbook.nn import MLP, Array, Constant, DeepAgent, Network, namespace
from rlbook.pg.actions import action_codec, get_action_probs, restore_clipped_action

GAIN = 3**0.5  # Initial weights of variance 1 / inputs, which preserve the activations' scale.
MIN_PADDED_SIZE = 128


class Batch(NamedTuple):
    """What a policy-gradient loss needs. Each field has one entry for each time step.

    Attributes:
        weight: Each step's fraction of the loss; 0 for padding.
        target: The critic's regression target, standardized.
        old_log_prob: log π(a | s) of the policy that selected the action.
    """

    observation: Array
    action: Array
    mask: Array | None
    advantage: Array
    weight: Array
    target: Array | None = None
    old_log_prob: Array | None = None

    @classmethod
    def from_rollout(cls, rollout: Rollout, advantage: np.ndarray, target: Any = None) -> "Batch":
        """Return a batch in which every step of the rollout has equal weight."""
        weight = np.full(len(advantage), 1 / len(advantage), np.float32)
        steps = rollout.observation, rollout.action, rollout.mask
        return cls(*steps, advantage.astype(np.float32), weight, target)

    def select(self, index: Any) -> "Batch":
        """Return the steps that a NumPy index selects."""
        return Batch(*[x if x is None else x[index] for x in self])

    def pad_to_power_of_two(self) -> "Batch":
        """Append steps of weight 0, because each new batch size is compiled anew."""
        size = len(self.weight)
        index = np.arange(max(MIN_PADDED_SIZE, 1 << (size - 1).bit_length()))
        batch = self.select(index % size)
        return batch._replace(weight=batch.weight * (index < size))

    def split_shuffled(self, size: int, rng: np.random.Generator) -> Iterator["Batch"]:
        """Yield every step once, in random minibatches of `size`. The last may differ."""
        count = len(self.weight)
        whole = self.select(rng.permutation(count))
        whole = whole._replace(weight=whole.weight * (count / min(size, count)))
        # A single remaining step joins the previous minibatch: batch normalization needs two.
        starts = range(0, max(count - (size > 1), 1), size)
        return (whole.select(slice(*ends)) for ends in pairwise([*starts, count]))

    def mean(self, per_step: Array) -> Array:
        """Return the weighted mean of an array of shape (step_count,)."""
        return namespace(per_step).sum(self.weight * per_step)


class PolicyAgent(DeepAgent):
    """An on-policy agent whose `actor` outputs a softmax's logits or a Gaussian's mean.

    Observation statistics change only between rollouts, so one policy selects a rollout's actions.

    Args:
        n_envs: By default 8 for an id or a factory, and 1 for an `Env`.
        activation: Of the hidden layers.
        entropy_bonus: Weight of the policy's entropy in the objective.
        initial_std: The Gaussian's initial standard deviation, for actions in [−1, 1].
        network: Your own actor, from observations to (batch, logits or action dimensions).
    """

    activation: Fixed[Literal["relu", "tanh"]] = "tanh"
    entropy_bonus: NonNegative | Schedule = 0.0
    initial_std: Fixed[Positive] = 0.6

    default_env_count = 8
    compiles_whole_update = False
    # A center that follows the mean also moves the state that the policy regulates towards, which
    # moves the mean further. That feedback loop makes a good policy drift until it fails.
    center_tolerance = 1.0

    def make_mlp(self, output_count: int, module: Any, last_gain: float) -> Network:
        """Create a network from observations to (batch, output_count).

        Args:
            output_count: Number of outputs.
            module: A user's module to copy instead, or None.
            last_gain: Scale of the output layer's initial weights.
        """

        def make_head(input_count: int) -> MLP:
            sizes = input_count, *self.hidden, output_count
            return MLP(sizes, self.activation, GAIN, last_gain, layer_norm=self.layer_norm)

        return self.make_network(make_head, output_count, module)

    def build_policy(self, extra_outputs: int = 0) -> list[Network]:
        """Create `actor` and, for continuous actions, `log_std`, and return them."""
        # With a last layer of zeros, the first policy is uniform for any observation statistics.
        self.actor = self.make_mlp(
            self.actions.outputs + extra_outputs, self.network, last_gain=0.0
        )
        self.log_std = None
        if self.actions.gaussian_size:
            initial = Constant([math.log(self.initial_std)] * self.actions.gaussian_size)
            self.log_std = self.framework.network(initial, self.rng)
        return [self.actor, self.log_std] if self.log_std else [self.actor]

    def compute_policy(self, observations: Array, masks: Array | None) -> Any:
        """Return the action distribution, in NumPy for NumPy inputs and in tensors for tensors.

        Args:
            observations: Encoded observations, shape (batch, *observation_shape).
            masks: The legal actions, shape (batch, mask_size), or None.
        """
        return self.make_distribution(self.actor(observations), masks)

    def make_distribution(self, outputs: Array, masks: Array | None) -> Any:
        """Return the action distribution for the actor's outputs."""
        if outputs.shape[1] > self.actions.outputs:
            outputs = outputs[:, : self.actions.outputs]
        log_std = None
        if self.log_std:
            # A copy, because `predict` returns a view of the weights, which an update changes.
            is_numpy = isinstance(outputs, np.ndarray)
            log_std = self.log_std.predict().copy() if is_numpy else self.log_std()
        return self.actions.distribution(outputs, masks, log_std)

    def distribution(self, observation: Any, mask: Any = None) -> Any:
        """Return the policy at one observation, as a batch of one. Bounded actions span [−1, 1]."""
        legal: Mask = self._encode_mask(mask)
        observations = self.observations.encode(observation)[None]
        return self.compute_policy(observations, None if legal is None else legal[None])

    def action_probs(self, observation: Any, mask: Any = None) -> Any:
        """Return π(· | observation): an array, or a list of them for an action of several parts.

        Raises:
            TypeError: If the actions are continuous.
        """
        return get_action_probs(self.distribution(observation, mask))

    def _update_statistics(self, batch: Batch, is_after: bool) -> None:
        # Afterwards, so that an update starts from the policy that acted. Only the first rollout
        # is merged beforehand, since there are no statistics to train with until then.
        if not is_after:
            self._has_merged_rollout = not self.normalizer.count
        if is_after != self._has_merged_rollout:
            self.normalizer.update(batch.observation[: np.count_nonzero(batch.weight)])

    def _complete_own_loop_step(self, batch: Transitions) -> Transitions:
        return restore_clipped_action(self, batch)

    def _limit_env_count(self, count: int) -> int:
        episodes = getattr(self, "rollout_episodes", None)
        return min(count, episodes or math.ceil(getattr(self.current, "rollout_steps", count)))

    def _codecs(self) -> tuple[Any, Any]:
        env = getattr(self, "env", None)
        return self.make_observation_codec(), action_codec(self.action_space, self.action_mask, env)
