"""Model-predictive control: learn a model, plan in it, execute the first action, replan."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from rlbook.buffers import ReplayBuffer
from rlbook.core.agent import Agent
from rlbook.core.memory import require_memory
from rlbook.core.runner import Mask, Transition
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, Natural, Positive, Probability
from rlbook.core.space_structure import is_finite
from rlbook.core.spaces import ActionScaler, Flattener, Indexer
from rlbook.nn import load_backend
from rlbook.nn.backend import BackendName
from rlbook.nn.inputs import is_image
from rlbook.planning import regressors
from rlbook.planning.dynamics import Dynamics
from rlbook.planning.shapes import require_shape
from rlbook.planning.shooting import cross_entropy, random_shooting, smooth_noise

MASK_ERROR = "MPC's model does not predict action masks. Use MCTS or DynaQ."


class Plan(NamedTuple):
    """An action sequence and the model's predictions for it.

    Attributes:
        actions: Actions for `env.step`.
        observations: The flattened observation after each action, shape (horizon, size).
        value: The discounted return.
    """

    actions: list[Any]
    observations: np.ndarray
    value: float


class MPC(Agent):
    """Selects actions by optimizing the next `horizon` actions in a learned dynamics model.

    Args:
        model: A neural "network", a Gaussian "process" or a Gaussian "mixture".
        planner: "cross_entropy", or random "shooting".
        horizon: Number of actions in a plan.
        candidates: Plans in each round of the cross-entropy method.
        rounds: Number of rounds. Shooting evaluates rounds · candidates plans at once.
        smoothness: Correlation between successive actions of a sampled plan.
        warmup: Number of random steps before the first fit.
        train_every: Steps between fits.
        buffer_size: Number of most recent transitions to fit.
        reward: A known function from (states, actions, next states), each of shape (n, size), to
            shape (n,). Actions are scaled to [−1, 1], or one-hot. By default rewards are learned.
        hidden: Width of each hidden layer of the network.
        lr: Adam's learning rate.
        batch_size: Transitions in each gradient step.
        gradient_steps: Gradient steps in each fit.
        backend: "torch" or "tensorflow".
        device: "cpu", "cuda", or "auto" for a GPU if there is one.

    References:
        Nagabandi et al. (2018), Neural Network Dynamics for Model-Based Deep Reinforcement
        Learning with Model-Free Fine-Tuning.
    """

    model: Fixed[Literal["network", "process", "mixture"]] = "network"
    planner: Literal["cross_entropy", "shooting"] = "cross_entropy"
    horizon: Count = 20
    candidates: Count = 50
    rounds: Count = 3
    smoothness: Probability | Schedule = 0.9
    warmup: Natural = 100
    train_every: Count = 50
    buffer_size: Fixed[Count] = 10_000
    reward: Callable[..., Any] | None = None
    hidden: Fixed[tuple[Count, ...]] = (64, 64)
    lr: Positive | Schedule = 3e-3
    batch_size: Count = 64
    gradient_steps: Count = 200
    backend: Fixed[BackendName] = "torch"
    device: Fixed[str] = "cpu"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.action_mask:
            raise ValueError(MASK_ERROR)
        self._discrete = isinstance(self.actions, Indexer)
        self.action_size = self.actions.n if self._discrete else self.actions.size
        self._require_planning_memory()
        size = self.observations.size
        self.buffer = ReplayBuffer(self.buffer_size, (size,), gamma=1, action_size=self.action_size)
        regressor = self._build_regressor(size + self.action_size, size + 2)
        self.dynamics = Dynamics(regressor, self.observations.low, self.observations.high)

    def _choose(self, observation: Any, mask: Mask, explore: bool, rng: np.random.Generator) -> Any:
        if mask is not None:
            raise ValueError(MASK_ERROR)
        if not self.updates:
            return self._convert_to_action(rng.uniform(-1, 1, self.action_size))
        return self._convert_to_action(self.find_best_plan(observation, rng)[0])

    def _observe(self, transition: Transition) -> None:
        action = transition.action
        vector = np.arange(self.action_size) == action if self._discrete else action
        self.buffer.add(transition._replace(action=vector))
        if self.steps >= self.warmup and (self.steps - self.warmup) % self.train_every == 0:
            self.refit()

    def refit(self) -> None:
        """Fit the model to every transition in the buffer."""
        if isinstance(network := self.dynamics.regressor, regressors.NeuralNetwork):
            network.optimizer.set_lr(self._now(self.lr))
            network.batch_size, network.gradient_steps = self.batch_size, self.gradient_steps
        self.dynamics.fit_replay(self.buffer[np.arange(len(self.buffer))], self.rng, self.steps)
        self.updates += 1

    def find_best_plan(self, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the planner's best actions from `state`, shape (horizon, action size)."""
        shape = self.horizon, self.rounds, self.candidates, self.action_size
        noise = smooth_noise(shape, self._now(self.smoothness), rng)
        score = functools.partial(self._score_plans, state)
        if self.planner == "shooting":
            return random_shooting(score, noise.reshape(shape[0], -1, shape[-1]))
        return cross_entropy(score, noise)

    def imagine(self, state: np.ndarray, plans: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Roll out plans in the model.

        Args:
            state: The initial state, shape (size,).
            plans: Actions in [−1, 1], shape (horizon, n, action size).

        Returns:
            Discounted returns, shape (n,), and the states after each step, each of shape (n, size).

        Raises:
            ValueError: If the model is not fitted, or `reward` returns another shape.
        """
        if self._discrete:  # A plan holds a score for each action, and the argmax is selected.
            plans = plans.argmax(axis=-1, keepdims=True) == np.arange(self.action_size)
        states, trajectory = np.tile(state, (plans.shape[1], 1)), []
        returns, weights = np.zeros(len(states)), np.ones(len(states))
        for actions in plans:
            next_states, rewards, terminations = self.dynamics.predict(states, actions)
            if self.reward:
                rewards = self.reward(states, actions, next_states)
                require_shape(returns.shape, **{"The result of reward=": rewards})
            returns += weights * rewards
            weights *= self.gamma * (1 - terminations)
            trajectory.append(states := next_states)
        return returns, trajectory

    def plan(self, observation: Any, *, rng: np.random.Generator | None = None) -> Plan:
        """Search for the best plan. `act` executes only its first action.

        Args:
            observation: An observation of the environment.
            rng: Generator that samples the candidates; by default that of `act`.

        Returns:
            The plan, with its predicted observations and return.

        Raises:
            ValueError: If the model is not fitted.
        """
        state = self.observations.encode(observation)
        best = self.find_best_plan(state, rng or self._act_rng)
        returns, trajectory = self.imagine(state, best[:, None])
        actions = [self.actions.decode(self._convert_to_action(vector)) for vector in best]
        return Plan(actions, np.concatenate(trajectory), float(returns[0]))

    def value(self, observation: Any) -> float:
        """Return the best plan's predicted return over the horizon, from `observation`."""
        return self.plan(observation).value

    def weights(self) -> dict[str, np.ndarray]:
        """Return a copy of the network's flat weights, or of another model's fitted arrays."""
        regressor = self.dynamics.regressor
        if isinstance(regressor, regressors.NeuralNetwork):
            return {"dynamics": regressor.net.get_weights()}
        return {name: array.copy() for name, array in regressor.state().items()}

    def _score_plans(self, state: np.ndarray, plans: np.ndarray) -> np.ndarray:
        returns = self.imagine(state, plans)[0]
        return np.where(np.isfinite(returns), returns, -np.inf)  # A model rollout can diverge.

    def _convert_to_action(self, vector: np.ndarray) -> Any:
        return int(vector.argmax()) if self._discrete else vector

    def _require_planning_memory(self) -> None:
        step_count = self.horizon * self.rounds * self.candidates
        byte_count = 16 * step_count * (self.observations.size + self.action_size)
        require_memory(byte_count, "Planning", "Lower horizon, candidates or rounds.")

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        if name in ("horizon", "rounds", "candidates"):
            self._require_planning_memory()

    def _codecs(self) -> tuple[Flattener, Indexer | ActionScaler]:
        if is_image(self.observation_space):
            raise ValueError("MPC does not predict images. Use dqn.DQN or pg.PPO.")
        codec = Indexer if is_finite(self.action_space) else ActionScaler
        return Flattener(self.observation_space), codec(self.action_space)

    def _build_regressor(self, inputs: int, outputs: int) -> regressors.Regressor:
        if self.model == "network":
            self.framework = load_backend(self.backend, self.device, owner=self)
            sizes = inputs, *self.hidden, outputs
            return regressors.NeuralNetwork(self.framework, sizes, self.rng)
        if inputs > regressors.MAX_FEATURE_COUNT:
            raise ValueError(
                f"model={self.model!r} takes at most {regressors.MAX_FEATURE_COUNT} observation "
                f'and action dimensions, not {inputs}. Use model="network".'
            )
        is_process = self.model == "process"
        return regressors.GaussianProcess() if is_process else regressors.GaussianMixture()

    def _restart_episodes(self) -> None:
        super()._restart_episodes()
        self.buffer.end_episode()

    def _state(self) -> dict[str, Any]:
        contents = {"replay": self.buffer.state(), f"{self.model} model": self.dynamics.state()}
        return super()._state() | contents

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.buffer.restore(state["replay"])
        self.dynamics.restore(state[f"{self.model} model"])
