"""Fitted Q-iteration (Ernst, Geurts and Wehenkel, 2005). Only this file imports scikit-learn."""

from typing import Any

import numpy as np

from rlbook.approx.batch_agent import BatchAgent
from rlbook.approx.coordinates import coordinates
from rlbook.approx.forest import PackedForest
from rlbook.approx.transitions import Transitions
from rlbook.approx.updates import DIVERGENCE_LIMIT, epsilon_greedy
from rlbook.core.runner import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Probability
from rlbook.core.spaces import Flattener, Indexer, recommend_agent


class FittedQIteration(BatchAgent):
    """Value iteration as a series of regressions: Q_N is fitted to r + γ maxₐ Q_{N−1}(s′, a).

    An action that is not in the data is never greedy.

    Args:
        regressor: Any scikit-learn regressor, cloned for each action. By default, extra trees.
        trees: The number of trees in the default regressor.
        epsilon: The probability of a random action during training. Before the first fit, all
            actions are random.

    Attributes:
        changes: The mean (Q_N − Q_{N−1})² over the data's next states, for each iteration.

    References:
        Ernst et al. (2005), Tree-Based Batch Mode Reinforcement Learning.
    """

    regressor: Any = None
    trees: Count = 10
    epsilon: Probability | Schedule = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_regressor()
        self.changes = np.zeros(0)
        self._models: list[Any] = [0.0] * self.actions.n  # Q₀ = 0.
        # With the data, these two determine the models, so a checkpoint needs no pickle.
        self._targets, self._fit_seed = np.zeros(0), 0

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        if name in ("regressor", "trees"):
            self._validate_regressor()
            self._rebuild_models()

    def _rebuild_models(self) -> None:
        """Repeat the last regression, with the current regressor."""
        if self.data is not None:
            self._models = self._regress(self.data, self._targets, self._fit_seed)

    def _validate_regressor(self) -> None:
        if self.regressor is not None and (
            isinstance(self.regressor, type)
            or not all(hasattr(self.regressor, name) for name in ("fit", "predict", "get_params"))
        ):
            raise ValueError(
                f"regressor must be a scikit-learn estimator, such as KNeighborsRegressor(), "
                f"not {self.regressor!r}."
            )

    @property
    def horizon(self) -> int:
        """N, the number of iterations so far: Q_N is an N-step return."""
        return len(self.changes)

    def q_values(self, observation: Any) -> np.ndarray:
        """Return Q_N(s, ·) for one observation, shape (actions,)."""
        return predict_q_values(self._models, self.observations.encode(observation)[None])[0]

    def _fit(self, data: Transitions, iterations: int) -> None:
        discounts, changes = data.discounts(self._now(self.gamma)), []
        next_q = predict_q_values(self._models, data.next_observations)
        for _ in range(iterations):
            best = np.where(data.next_masks, next_q, -np.inf).max(axis=1)
            targets, seed = data.rewards + discounts * best, int(self.rng.integers(2**31))
            if not np.abs(targets).max() < DIVERGENCE_LIMIT:
                raise FloatingPointError("The values have diverged. Use a tree regressor.")
            models = self._regress(data, targets, seed)
            previous_q, next_q = next_q, predict_q_values(models, data.next_observations)
            changes.append(np.mean((next_q - previous_q) ** 2))
        self._models, self._targets, self._fit_seed = models, targets, seed
        self.changes = np.append(self.changes, changes)

    def _regress(self, data: Transitions, targets: np.ndarray, seed: int) -> list[Any]:
        """Fit one model per action. An action with no data gets a constant below every target."""
        from sklearn.base import clone
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

        template = ExtraTreesRegressor(self.trees) if self.regressor is None else self.regressor
        unseeded = [
            name
            for name, value in template.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        models: list[Any] = []
        for action in range(self.actions.n):
            if not (rows := data.actions == action).any():
                models.append(float(targets.min() - 1))
                continue
            model = clone(template).set_params(**dict.fromkeys(unseeded, seed + action))
            model.fit(data.observations[rows], targets[rows])
            is_forest = type(model) in (ExtraTreesRegressor, RandomForestRegressor)
            models.append(PackedForest(model) if is_forest else model)
        return models

    def _codecs(self) -> tuple[Flattener, Indexer]:
        return coordinates(self.observation_space), Indexer(
            self.action_space, recommend_agent(self.action_space)
        )

    def _choose(
        self, point: np.ndarray, mask: Mask, explore: bool, rng: np.random.Generator
    ) -> int:
        epsilon, uniform = (self._now(self.epsilon), rng.random()) if explore else (0.0, 0.0)
        q_values = predict_q_values(self._models, point[None])[0]
        return epsilon_greedy(q_values, mask, epsilon, uniform)

    def _state(self) -> dict[str, Any]:
        last_fit = {"targets": self._targets, "fit_seed": self._fit_seed, "changes": self.changes}
        return super()._state() | last_fit

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._targets, self._fit_seed = state["targets"], state["fit_seed"]
        self.changes = state["changes"]
        self._rebuild_models()


def predict_q_values(models: list[Any], points: np.ndarray) -> np.ndarray:
    """Return Q at each point, shape (count, actions)."""
    q = np.empty((len(points), len(models)))
    for action, model in enumerate(models):
        q[:, action] = model if isinstance(model, float) else model.predict(points).ravel()
    return q
