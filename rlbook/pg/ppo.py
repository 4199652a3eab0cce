"""Proximal policy optimization with the clipped objective."""

from collections.abc import Iterator

import numpy as np

from rlbook.buffers import Rollout, RolloutBuffer
from rlbook.core.masks import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Positive, Probability, StepSize
from rlbook.core.transitions import Transitions
from rlbook.nn import Array
from rlbook.pg import presets
from rlbook.pg.actor_critic import ActorCritic
from rlbook.pg.losses import clipped_loss, value_loss
from rlbook.pg.policy_agent import Batch
from rlbook.pg.returns import gae, td_errors


class PPO(ActorCritic):
    """Several epochs on each rollout, with a clipped ratio (Schulman et al., 2017; L7-8, eq. 7.38).

        collect a rollout by sampling from π_old
        estimate each advantage A by GAE(λ)
        for each epoch and minibatch, with ρ = π(a | s) / π_old(a | s):
            descend −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A) + c (V(s) − target)² − β H(π(· | s))

    It logs "kl", the divergence from π_old after each update, and π_old's "entropy".

    Args:
        epochs: Passes over each rollout.
        batch_size: Steps in each minibatch.
        clip: ε.
        value_weight: c.
        target_kl: If given, no further epoch starts once KL(π_old ‖ π) exceeds it.
    """

    lam: Probability | Schedule = 0.95
    lr: Positive | Schedule = Schedule.linear(2e-3, 3e-4, 200_000)
    rollout_steps: Count | Schedule = Schedule.linear(512, 4096, 50_000)
    adam_epsilon: Positive | Schedule = 1e-5
    max_grad_norm: Positive | Schedule | None = 1.0
    epochs: Count = 5
    batch_size: Count = 128
    clip: StepSize | Schedule = 0.2
    value_weight: Positive | Schedule = 0.5
    target_kl: Positive | Schedule | None = None

    presets = presets.PPO

    def build(self) -> None:
        self.optimizer = self.make_optimizer(*self.build_actor_and_critic())
        self.buffer = RolloutBuffer()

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
        """Return the rollout's steps with advantages, critic targets and log π_old."""
        gamma, (value, next_value) = self.current.gamma, self.predict_rollout_values(rollout)
        delta = td_errors(rollout.reward, value, next_value, rollout.terminated, gamma)
        advantage = gae(delta, rollout.last, gamma, self.current.lam)
        batch = self.make_batch(rollout, advantage, returns=value + advantage)
        old_policy = self.compute_policy(batch.observation, batch.mask)
        return batch._replace(old_log_prob=old_policy.log_prob(batch.action))

    def compute_loss(self, batch: Batch) -> Array:
        """Return the sum of the actor's and the critic's losses."""
        policy, value = self.compute_policy_and_value(batch)
        log_prob = policy.log_prob(batch.action)
        loss = clipped_loss(log_prob, batch.old_log_prob, batch.advantage, self.current.clip)
        loss = loss + self.current.value_weight * value_loss(value, batch.target)
        if self.entropy_bonus:
            loss = loss - self.current.entropy_bonus * policy.entropy()
        return batch.mean(loss)

    def split_batch(self, batch: Batch) -> Iterator[Batch]:
        """Yield the minibatches of one epoch."""
        return batch.split_shuffled(self.batch_size, self.rng)

    def update_networks(self, batch: Batch) -> None:
        old_policy = self.compute_policy(batch.observation, batch.mask)

        def measure_kl() -> float:
            return old_policy.kl(self.compute_policy(batch.observation, batch.mask)).mean()

        for _ in range(self.epochs):
            for minibatch in self.split_batch(batch):
                self.optimizer.minimize(self.compute_loss, minibatch)
            if self.target_kl and measure_kl() > self.current.target_kl:
                break
        self.report(kl=measure_kl(), entropy=old_policy.entropy().mean())
