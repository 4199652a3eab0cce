"""Meta-learning: a recurrent policy whose hidden state implements a bandit algorithm.

After RL² (Duan et al., 2016) and Wang et al. (2016).
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rlbook.core.memory import require_memory
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, NonNegative, Positive, Probability, check
from rlbook.envs.bandits import BernoulliBandit
from rlbook.frontier.recurrent import GRU
from rlbook.nn import MLP, Array, namespace
from rlbook.pg.distributions import Categorical
from rlbook.pg.losses import policy_gradient_loss
from rlbook.pg.returns import standardize
from rlbook.planning.bandits import BanditAgent, best_arms
from rlbook.planning.learner import Callbacks, Learner


class Lifetimes(NamedTuple):
    """One learner's pulls on a batch of bandits. Each field has shape (pulls, bandits).

    Attributes:
        arms: The selected arms.
        rewards: The rewards, 0 or 1.
        regrets: The best arm's success probability minus that of the selected arm.
    """

    arms: np.ndarray
    rewards: np.ndarray
    regrets: np.ndarray


def lifetime_advantage(regrets: np.ndarray, gamma: float) -> np.ndarray:
    """Compute each pull's advantage: the batch mean of the discounted regret-to-go minus its own.

    The sum includes later pulls, so a pull is credited for the information that it provides.

    Args:
        regrets: Regret of each pull, shape (pulls, bandits).
        gamma: Discount factor.

    Returns:
        Advantages, shape (pulls, bandits).
    """
    regret_to_go = np.array(regrets, float)
    for pull in reversed(range(len(regret_to_go) - 1)):
        regret_to_go[pull] += gamma * regret_to_go[pull + 1]
    return regret_to_go.mean(axis=1, keepdims=True) - regret_to_go


def play_bandits(
    learner: "MetaLearner | type[BanditAgent] | Callable[..., BanditAgent]",
    chances: ArrayLike,
    pulls: int,
    seed: int | np.random.Generator | None = None,
) -> Lifetimes:
    """Run a learner from its initial state on each of a batch of Bernoulli bandits.

    Args:
        learner: A `MetaLearner`, or a class such as `planning.UCB`.
        chances: Success probabilities, shape (bandits, arms).
        pulls: Number of pulls on each bandit.
        seed: Seed or generator for the rewards and the learner's randomness.

    Returns:
        The arms, rewards and regrets.

    Raises:
        ValueError: If `chances` is not a matrix of probabilities with the learner's arm count.
    """
    chances, pulls = np.asarray(chances, float), check("pulls", pulls, Count)
    if chances.ndim != 2 or not chances.size or not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError("chances must be probabilities, of shape (bandits, arms).")
    require_memory(24 * pulls * len(chances), "This experiment", "Use fewer pulls or bandits.")
    agent: Any = learner
    if not isinstance(learner, MetaLearner):
        agent = learner(BernoulliBandit(chances[0]))
    elif chances.shape[1] != learner.arms:
        raise ValueError(f"This learner has {learner.arms} arms, not {chances.shape[1]}.")
    rng, indices, contexts = np.random.default_rng(seed), np.arange(len(chances)), chances[:, :0]
    agent.forget(len(chances))
    arms, rewards = np.empty((pulls, len(indices)), np.int64), np.empty((pulls, len(indices)))
    for pull in range(pulls):
        arms[pull] = best_arms(agent.scores(contexts, rng), rng)
        rewards[pull] = rng.random(len(indices)) < chances[indices, arms[pull]]
        agent.record(contexts, arms[pull], rewards[pull])
    return Lifetimes(arms, rewards, chances.max(axis=1) - chances[indices, arms])


class MetaLearner(Learner):
    """A recurrent policy that observes only its last arm and reward, trained over many bandits.

    Policy gradient trains the weights. On a new bandit they are fixed, and only the hidden state
    adapts. Test it with `play_bandits`. `steps` counts gradient updates.

    Args:
        arms: Number of arms.
        pulls: Length of a lifetime on one bandit.
        prior: Maps (rng, n) to success probabilities of shape (n, arms). By default uniform.
        units: Size of the hidden state.
        batch_size: Lifetimes in each update.
        lr: Adam's learning rate.
        gamma: Discount factor of the regret-to-go.
        entropy_bonus: Coefficient β of the policy's entropy.

    References:
        Duan et al. (2016), RL²: Fast Reinforcement Learning via Slow Reinforcement Learning.
    """

    arms: Fixed[Count] = 2
    pulls: Count = 20
    prior: Callable | None = None
    units: Fixed[Count] = 24
    batch_size: Count = 64
    lr: Positive | Schedule = 1e-2
    gamma: Probability = 0.9
    entropy_bonus: NonNegative | Schedule = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        layers = GRU(2 * self.arms, self.units, MLP((self.units, self.arms), last_gain=0.1))
        self.network = self.framework.network(layers, self.rng)
        self.optimizer = self.framework.adam(
            self.network, lr=self._get_current(self.lr), max_grad_norm=1.0
        )
        self._compiled_update = self.framework.compile(
            lambda *batch: self.optimizer.minimize(lambda: self.loss(*batch))
        )

    def bandits(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Sample the success probabilities of `n` bandits from the prior, shape (n, arms)."""
        return self.prior(rng, n) if self.prior else rng.random((n, self.arms))

    def learn(
        self, updates: int, *, progress: bool | None = None, callback: Callbacks = None
    ) -> np.ndarray:
        """Train the weights by policy gradient.

        Args:
            updates: Number of gradient updates.
            progress: Whether to show a progress bar.
            callback: Called with the learner after each update. Returning True stops training.

        Returns:
            The mean lifetime regret before each update, also logged as the metric "regret".

        Raises:
            FloatingPointError: If the loss is not finite.
        """
        updates = check("updates", updates, Count)
        metrics = self._run_training(self._generate_updates(), updates, None, callback, progress)
        return metrics["regret"]

    def update_weights(self) -> None:
        """Run one lifetime on each of a batch of new bandits, and take one gradient step."""
        probabilities = self.bandits(self.batch_size, self.rng)
        lifetimes = play_bandits(self, probabilities, self.pulls, self.rng)
        inputs = np.roll(self._encode_pulls(lifetimes.arms, lifetimes.rewards), 1, axis=0)
        inputs[0] = 0  # The input of each pull is the outcome of the previous pull.
        advantage = standardize(lifetime_advantage(lifetimes.regrets, self.gamma).ravel())
        self.optimizer.set_lr(self._get_current(self.lr))
        loss = self._compiled_update(
            inputs,
            np.zeros((len(probabilities), self.units), np.float32),
            lifetimes.arms.ravel(),
            advantage.astype(np.float32),
            np.array(self._get_current(self.entropy_bonus), np.float32),
        )
        if not math.isfinite(loss):
            raise FloatingPointError(f"Update {self.steps + 1}: the loss is not finite.")
        self._record_step(regret=lifetimes.regrets.sum(axis=0).mean())

    def loss(
        self, inputs: Array, memory: Array, arms: Array, advantage: Array, entropy_bonus: Array
    ) -> Array:
        """Compute the mean of −log π(arm | history) A − β H, differentiable through time.

        Args:
            inputs: The one-hot previous arm and reward, shape (pulls, batch, 2 · arms).
            memory: The initial hidden state, shape (batch, units).
            arms: The selected arms, shape (pulls · batch,).
            advantage: A, shape (pulls · batch,).
            entropy_bonus: The scalar β.

        Returns:
            The scalar loss.
        """
        xp, (logits, _) = namespace(inputs), self.network(inputs, memory)
        policy = Categorical(xp.reshape(logits, (-1, self.arms)))
        policy_loss = policy_gradient_loss(policy.log_prob(arms), advantage)
        return xp.mean(policy_loss - entropy_bonus * policy.entropy())

    # The same three methods as a bandit agent of chapter 9.

    def forget(self, trials: int) -> None:
        """Start `trials` parallel lifetimes with a zero hidden state."""
        self.memory = np.zeros((trials, self.units), np.float32)
        self._update_memory(np.zeros((trials, 2 * self.arms), np.float32))

    def scores(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return logits plus Gumbel noise, shape (trials, arms). The argmax samples the policy."""
        return self._logits + rng.gumbel(size=self._logits.shape)

    def record(self, contexts: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        """Update the hidden state with `arms` and `rewards`, each of shape (trials,)."""
        self._update_memory(self._encode_pulls(arms, rewards))

    def _generate_updates(self) -> Iterator[None]:
        while True:
            self.update_weights()
            yield

    def _update_memory(self, inputs: np.ndarray) -> None:
        (self._logits,), self.memory = self.network.predict(inputs[None], self.memory)

    def _encode_pulls(self, arms: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return a one-hot vector for each pair of arm and reward."""
        return np.eye(2 * self.arms, dtype=np.float32)[2 * arms + rewards.astype(np.int64)]

    def _get_components(self) -> dict[str, Any]:
        return super()._get_components() | {"network": self.network, "optimizer": self.optimizer}

    @classmethod
    def _construct(cls, saved: dict[str, Any], env: Any, settings: dict[str, Any]) -> Self:
        if env is not None:
            raise ValueError(f"MetaLearner takes no env, but env={env!r}. Pass prior= instead.")
        return cls(**settings)
