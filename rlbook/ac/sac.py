"""Soft actor-critic."""

import math

import numpy as np

from rlbook.ac import presets
from rlbook.ac.actor_critic import ActorCritic
from rlbook.ac.equations import critic_loss, soft_value, squashed_gaussian
from rlbook.buffers import Batch
from rlbook.core.masks import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Finite, Positive
from rlbook.core.transitions import Transitions
from rlbook.nn import Array, Constant, mean, namespace

RELATIVE_TEMPERATURE = 0.01


class SAC(ActorCritic):
    """Maximizes reward plus α times the policy's entropy (Haarnoja et al., 2018; L8-18, L8-19).

        act by sampling from π, and store each transition (s, a, r, s′)
        V(s) = minᵢ Qᵢ(s, a) − α log π(a | s), with a sampled from π
        critics: descend (Qᵢ(s, a) − r − γ V⁻(s′))², where V⁻ uses the target critics
        actor: ascend V(s), through the sampled action
        α: increase while the entropy is below its target, and decrease while it is above
        update the target critics by Polyak averaging

    Args:
        temperature: α in units of reward, or its initial value if it is learned. By default,
            1% of the running magnitude of returns.
        learn_temperature: Whether α adapts to keep the entropy at its target.
        target_entropy: In nats, for actions in [−1, 1]. By default −1 for each dimension.
        temperature_lr: Change of log α in one update, for an error of one nat in each dimension.
        network: Your own actor, which outputs (batch, 2 · actions): every μ, then every log σ.
    """

    policy_delay: Count = 2
    temperature: Positive | Schedule | None = None
    learn_temperature: bool = True
    target_entropy: Finite | Schedule | None = None
    temperature_lr: Positive | Schedule = 1e-3

    presets = presets.SAC

    def build(self) -> None:
        self.actor, self.critic = self.make_actor(outputs_per_action=2), self.make_critics(2)
        self.target_critic = self.critic.make_target()
        self.actor_optimizer = self.make_actor_optimizer(self.actor)
        self.critic_optimizer = self.make_optimizer(self.critic)
        self.build_temperature()

    def build_temperature(self) -> None:
        """Create the logarithm of the learned factor on `temperature`."""
        self.log_temperature_factor = self.framework.network(Constant([0.0]), self.rng)

    def select_actions(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        if explore and self.is_warming_up():
            return self.sample_uniform_actions(len(observations), rng)
        outputs, size = self.actor(observations), self.actions.size
        if not explore:
            return np.tanh(outputs[:, :size])
        noise = rng.standard_normal((len(outputs), size), np.float32)
        return squashed_gaussian(outputs[:, :size], outputs[:, size:], noise)[0]

    def process_transitions(self, transitions: Transitions) -> None:
        self.store_transitions(transitions)
        for _ in range(self.count_due_updates()):
            self.update_networks(self.sample_batch())

    def sample_batch(self) -> Batch:
        """Sample transitions. An n-step return also counts the entropy of its inner steps."""
        indices = self.buffer.sample_indices(self.batch_size, self.rng)
        batch = self.buffer[indices]
        if self.n_step > 1:
            later, is_valid = (x[1:] for x in self.buffer.get_trajectories(indices))
            observations = self.buffer.get_column("observation", later.ravel())
            _, log_prob = self.sample_actions(self.actor(observations))
            discounts = self.current.gamma ** np.arange(1, self.n_step)
            entropy = discounts @ (-log_prob.reshape(later.shape) * is_valid)
            batch.reward[:] += self.current_temperature * entropy
        return batch

    def sample_actions(self, outputs: Array) -> tuple[Array, Array]:
        """Return reparameterized actions, (batch, size), and their log π, from actor outputs."""
        mu, log_std = outputs[:, : self.actions.size], outputs[:, self.actions.size :]
        actions, log_prob = squashed_gaussian(mu, log_std, self.sample_normal(like=mu))
        self.report(entropy=-mean(log_prob))
        return actions, log_prob

    def compute_critic_loss(self, batch: Batch) -> Array:
        """Return both critics' mean squared error to the soft Bellman target."""
        next_action, next_log_prob = self.sample_actions(self.actor.frozen(batch.next_observation))
        next_q = self.target_critic(batch.next_observation, next_action)
        next_value = soft_value(next_q, next_log_prob, self.get_temperature())
        q = self.critic(batch.observation, batch.action)
        return critic_loss(q, batch.reward + batch.discount * next_value, self.reward_scale.get())

    def compute_actor_loss(self, batch: Batch) -> Array:
        """Return −V(s), whose gradient reaches the actor through the sampled action."""
        action, log_prob = self.sample_actions(self.actor(batch.observation))
        q = self.critic.frozen(batch.observation, action)
        return -self.reward_scale.divide(mean(soft_value(q, log_prob, self.get_temperature())))

    def update_networks(self, batch: Batch) -> None:
        self.critic_optimizer.minimize(self.compute_critic_loss, batch)
        if self.is_update_multiple_of(self.policy_delay):
            self.actor_optimizer.minimize(self.compute_actor_loss, batch)
        self.update_temperature()
        if self.is_update_multiple_of(self.target_every):
            self.target_critic.soft_update(self.critic, self.current.tau)

    def update_temperature(self) -> None:
        """Apply log α ← log α + η (target entropy − entropy) / action size."""
        self.report(temperature=self.get_temperature())
        if self.learn_temperature:
            size = self.actions.size
            target = -size if self.target_entropy is None else self.current.target_entropy
            entropy_error = (target - self.framework.get_report("entropy")) / size
            self.log_temperature_factor.add_to_weights(
                self.current.temperature_lr * entropy_error[None]
            )

    def get_temperature(self) -> Array:
        """Return α in units of reward: `temperature`, times a learned factor."""
        alpha = self.current.temperature
        if self.temperature is None:
            alpha = RELATIVE_TEMPERATURE * self.reward_scale.get()
        if not self.learn_temperature:
            return alpha
        log_factor = self.log_temperature_factor.frozen()[0]
        return alpha * namespace(log_factor).exp(log_factor)

    @property
    def current_temperature(self) -> float:
        """The present value of α, in units of reward."""
        return float(self.get_temperature())

    def validate_hyperparameters(self) -> None:
        super().validate_hyperparameters()
        max_entropy = self.actions.size * math.log(2)
        if self.target_entropy is not None and self.current.target_entropy >= max_entropy:
            raise ValueError(
                f"target_entropy must be under {max_entropy:.3f}, the entropy of uniformly random "
                f"actions here, not {self.target_entropy}."
            )
