"""Trust region policy optimization: the best step within a KL bound."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from rlbook.buffers import Rollout, RolloutBuffer
from rlbook.core.masks import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Positive, Probability
from rlbook.core.transitions import Transitions
from rlbook.nn import Array, namespace
from rlbook.pg import presets
from rlbook.pg.actor_critic import ActorCritic
from rlbook.pg.losses import surrogate_loss, value_loss
from rlbook.pg.policy_agent import Batch
from rlbook.pg.returns import gae, td_errors

BACKTRACK_FACTOR = 0.7


def conjugate_gradient(
    product: Callable[[np.ndarray], np.ndarray], b: np.ndarray, iterations: int
) -> np.ndarray:
    """Approximately solve F x = b for a positive definite F.

    Args:
        product: Returns F v for a vector v.
        b: Shape (size,).
        iterations: Maximum number of products.

    Returns:
        x, shape (size,).
    """
    x, residual, direction = np.zeros_like(b), b, b
    for _ in range(iterations):
        if (squared_norm := residual @ residual) <= 1e-10 * (b @ b):
            break
        curved_direction = product(direction)
        step = squared_norm / (direction @ curved_direction)
        x, residual = x + step * direction, residual - step * curved_direction
        direction = residual + (residual @ residual / squared_norm) * direction
    return x


class TRPO(ActorCritic):
    """Maximizes the mean of ρ A with KL(π_old ‖ π) ≤ δ (Schulman et al., 2015; eq. 7.34 to 7.37).

        collect a rollout by sampling from π_old, and estimate each advantage A by GAE(λ)
        with gradient g and Fisher matrix F, compute the step x = √(2δ / gᵀF⁻¹g) F⁻¹g
        shorten x until the objective improves and the bound holds
        fit the critic by regression

    It logs the "kl" of each update and its "step_fraction", which is 0 if no step was accepted.

    Args:
        max_kl: δ. A decreasing schedule stabilizes the final policy.
        cg_iterations: Iterations of conjugate gradient.
        damping: Added to the diagonal of F.
        line_search_steps: Step lengths to try before keeping the old weights.
        critic_steps: Adam steps on the critic for each rollout, with learning rate `lr`.
    """

    lr: Positive | Schedule = 3e-3
    rollout_steps: Count | Schedule = 1024
    lam: Probability | Schedule = 0.95
    shared: Literal[False] = False  # The critic's steps would move the policy past the bound.
    max_kl: Positive | Schedule = Schedule.linear(0.02, 0.005, 100_000)
    cg_iterations: Count = 6
    damping: Positive | Schedule = 0.1
    line_search_steps: Count = 10
    critic_steps: Count = 12

    presets = presets.TRPO

    def build(self) -> None:
        *self.policy_networks, critic = self.build_actor_and_critic()
        self.optimizer = self.make_optimizer(critic)
        self.buffer = RolloutBuffer()
        self.run_gradient = self.framework.compile(self.compute_gradient)
        self.run_fisher_product = self.framework.compile(self.compute_fisher_product)

    def select_actions(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        policy = self.compute_policy(observations, masks)
        return policy.sample(rng) if explore else policy.mode()

    def process_transitions(self, transitions: Transitions) -> None:
        self.buffer.add(transitions.adjust_for_learning(self.clip_rewards))
        if len(self.buffer) >= self.get_rollout_steps():
            self.update_networks(self.estimate_advantages(self.buffer.take()))

    def estimate_advantages(self, rollout: Rollout) -> Batch:
        """Return the rollout's steps with their advantages and critic targets."""
        gamma, (value, next_value) = self.current.gamma, self.predict_rollout_values(rollout)
        delta = td_errors(rollout.reward, value, next_value, rollout.terminated, gamma)
        advantage = gae(delta, rollout.last, gamma, self.current.lam)
        return self.make_batch(rollout, advantage, returns=value + advantage)

    def update_networks(self, batch: Batch) -> None:
        old_policy = self.compute_policy(batch.observation, batch.mask)
        batch = batch._replace(old_log_prob=old_policy.log_prob(batch.action))
        step = self.compute_natural_step(batch, old_policy)
        kl, step_fraction = self.search_line(batch, old_policy, step)
        for _ in range(self.critic_steps):
            self.optimizer.minimize(self.compute_critic_loss, batch)
        self.report(kl=kl, step_fraction=step_fraction, entropy=old_policy.entropy().mean())

    def compute_actor_loss(self, batch: Batch) -> Array:
        """Return the negated surrogate objective, −ρ A − β H."""
        policy = self.compute_policy(batch.observation, batch.mask)
        loss = surrogate_loss(policy.log_prob(batch.action), batch.old_log_prob, batch.advantage)
        if self.entropy_bonus:
            loss = loss - self.current.entropy_bonus * policy.entropy()
        return batch.mean(loss)

    def compute_critic_loss(self, batch: Batch) -> Array:
        """Return the critic's mean squared error."""
        return batch.mean(value_loss(self.critic(batch.observation)[:, 0], batch.target))

    def compute_kl(self, batch: Batch, old_policy: Any) -> Array:
        """Return the mean of KL(π_old ‖ π)."""
        return batch.mean(old_policy.kl(self.compute_policy(batch.observation, batch.mask)))

    def compute_gradient(self, batch: Batch) -> Array:
        """Return g, the gradient of the surrogate objective, as one vector."""
        networks = self.policy_networks
        return -self.framework.gradient(lambda: self.compute_actor_loss(batch), *networks)[1]

    def compute_fisher_product(self, batch: Batch, old_policy: Any, vector: Array) -> Array:
        """Return F v = ∇(∇KL · v), without forming F."""

        def compute_directional_derivative() -> Array:
            _, gradient = self.framework.gradient(
                lambda: self.compute_kl(batch, old_policy), *networks, differentiable=True
            )
            return namespace(vector).sum(gradient * vector)

        networks = self.policy_networks
        return self.framework.gradient(compute_directional_derivative, *networks)[1]

    def compute_natural_step(self, batch: Batch, old_policy: Any) -> np.ndarray:
        """Return x = √(2δ / gᵀF⁻¹g) F⁻¹g, the best step under a quadratic model of the KL."""

        def multiply(vector: np.ndarray) -> np.ndarray:
            product = self.run_fisher_product(batch, old_policy, vector)
            return product + self.current.damping * vector

        gradient = self.run_gradient(batch)
        self.require_finite(gradient.sum())
        direction = conjugate_gradient(multiply, gradient, self.cg_iterations)
        curvature = max(float(gradient @ direction), 1e-12)
        return direction * (2 * self.current.max_kl / curvature) ** 0.5

    def search_line(self, batch: Batch, old_policy: Any, step: np.ndarray) -> tuple[float, float]:
        """Take the longest tried fraction of `step` that is acceptable; return its KL and it."""
        start = np.concatenate([network.get_weights() for network in self.policy_networks])
        initial_loss = self.compute_actor_loss(batch)
        for attempt in range(self.line_search_steps):
            self.set_policy_weights(start + BACKTRACK_FACTOR**attempt * step)
            kl = self.compute_kl(batch, old_policy)
            if kl <= self.current.max_kl and self.compute_actor_loss(batch) < initial_loss:
                return kl, BACKTRACK_FACTOR**attempt
        self.set_policy_weights(start)
        return 0.0, 0.0

    def set_policy_weights(self, weights: np.ndarray) -> None:
        """Distribute one vector of weights over the policy's networks."""
        for network in self.policy_networks:
            network.set_weights(weights[: network.size])
            weights = weights[network.size :]
