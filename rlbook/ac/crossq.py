"""CrossQ: SAC with batch normalization in place of target networks."""

from dataclasses import dataclass
from typing import Any, Literal

from rlbook.ac import presets
from rlbook.ac.equations import critic_loss, soft_value
from rlbook.ac.sac import SAC
from rlbook.buffers import Batch
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Positive, StepSize
from rlbook.nn import Array, Constant, mean, namespace, stop_gradient
from rlbook.nn.batch_norm import BatchNormMLP
from rlbook.nn.layers import Weights

ADAM_BETA1 = 0.5
# No target network averages out Adam's noise, and the minimum of two noisy critics is biased by
# the noise / (1 − γ). A small gain on the output reduces that noise.
OUTPUT_GAIN = 0.03


@dataclass(frozen=True)
class BatchNormCritics(BatchNormMLP):
    """Returns Q of shape (critics, batch) for features and actions, and the statistics used."""

    def __call__(self, weights: Weights, x: Array, action: Array = None, *statistics: Array) -> Any:
        inputs = namespace(x).concat((x, action), axis=1)
        q, used_statistics = super().__call__(weights, inputs, *statistics)
        return OUTPUT_GAIN * q[:, :, 0], used_statistics


class CrossQ(SAC):
    """SAC whose critics normalize (s, a) and (s′, a′) in one batch (Bhatt et al., 2024).

        a′ ~ π(· | s′)
        Qᵢ(s, a), Qᵢ(s′, a′) = one forward pass of the concatenated batch, with batch normalization
        critics: descend (Qᵢ(s, a) − r − γ (minⱼ Qⱼ(s′, a′) − α log π(a′ | s′)))²
        every third update, the actor ascends V(s), with the critics' running statistics

    Replayed and on-policy actions have different distributions. Statistics of their mixture fit
    both, which makes bootstrapping stable without the delay of a target network.

    Args:
        tau: The weight of each batch in the running statistics.
        layer_norm: Whether the actor uses layer normalization.
    """

    adam_epsilon: Positive | Schedule = (
        1e-5  # Normalization leaves some biases only rounding error.
    )
    policy_delay: Count = 3
    tau: StepSize | Schedule = 0.01
    target_every: Literal[1] = 1
    critic_network: None = None  # The batch statistics are part of the algorithm.

    presets = presets.CROSSQ

    def build(self) -> None:
        if not self.hidden:
            raise ValueError("CrossQ normalizes hidden layers, so hidden must not be empty.")
        size = self.actions.size
        self.actor = self.make_actor(outputs_per_action=2)
        self.critic = self.make_network(
            lambda n: BatchNormCritics((n + size, *self.hidden, 1), copies=2), 2, None
        )
        initial_statistics = BatchNormMLP((1, *self.hidden, 1), copies=2).initial_statistics()
        self.batch_statistics = self.framework.network(Constant(initial_statistics), self.rng)
        self.actor_optimizer = self.make_actor_optimizer(self.actor, beta1=ADAM_BETA1)
        self.critic_optimizer = self.make_optimizer(self.critic, beta1=ADAM_BETA1)
        self.build_temperature()

    def compute_critic_loss(self, batch: Batch) -> Array:
        """Return both critics' mean squared error to a target from the same forward pass."""
        xp, size = namespace(batch.reward), batch.reward.shape[0]
        next_action, next_log_prob = self.sample_actions(self.actor.frozen(batch.next_observation))
        both_q, statistics = self.critic(
            xp.concat((batch.observation, batch.next_observation), axis=0),
            xp.concat((batch.action, next_action), axis=0),
        )
        self.report(batch_statistics=statistics)
        both_q = self.reward_scale.multiply(both_q)
        q, next_q = both_q[:, :size], stop_gradient(both_q[:, size:])
        next_value = soft_value(next_q, next_log_prob, self.get_temperature())
        return critic_loss(q, batch.reward + batch.discount * next_value, self.reward_scale.get())

    def compute_actor_loss(self, batch: Batch) -> Array:
        """Return −V(s), whose gradient reaches the actor through the sampled action."""
        action, log_prob = self.sample_actions(self.actor(batch.observation))
        q = self.predict_q(batch.observation, action)
        return -self.reward_scale.divide(mean(soft_value(q, log_prob, self.get_temperature())))

    def predict_q(self, observations: Array, actions: Array) -> Array:
        q, _ = self.critic.frozen(observations, actions, self.batch_statistics.frozen())
        return self.reward_scale.multiply(q)

    def update_networks(self, batch: Batch) -> None:
        self.critic_optimizer.minimize(self.compute_critic_loss, batch)
        change = self.framework.get_report("batch_statistics") - self.batch_statistics.frozen()
        self.batch_statistics.add_to_weights(
            namespace(change).reshape(self.current.tau * change, (-1,))
        )
        if self.is_update_multiple_of(self.policy_delay):
            self.actor_optimizer.minimize(self.compute_actor_loss, batch)
        self.update_temperature()
