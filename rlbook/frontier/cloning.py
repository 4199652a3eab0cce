"""Behavior cloning: imitation as supervised learning."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rlbook.buffers.examples import ExampleBuffer, MixedExampleBuffer
from rlbook.core.agent import Agent
from rlbook.core.datasets import is_dataset, read_episodes
from rlbook.core.masks import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, Positive, check
from rlbook.core.transitions import Transitions
from rlbook.nn import MLP, Array, DeepAgent, mean, namespace
from rlbook.nn.normalizers import MAX_DEVIATIONS, VectorNormalizer
from rlbook.pg.actions import action_codec

NORMALIZER_INTERVAL = 16  # Updates.
MAX_INFORMATIVE_DEVIATIONS = 1000.0  # No sample among a million is this far from their mean.


def standardize_within_data(observations: Array, offset: Array, factor: Array) -> Array:
    """Standardize and clip each entry, but give 0 for one that is far outside the examples' range.

    An expert can hold an entry constant up to rounding error. The examples say nothing about
    such an entry, and dividing by that error would saturate it at the clone's first deviation.
    """
    xp, standardized = namespace(observations), (observations - offset) * factor
    is_informative = xp.astype(xp.abs(standardized) < MAX_INFORMATIVE_DEVIATIONS, xp.float32)
    return is_informative * xp.clip(standardized, -MAX_DEVIATIONS, MAX_DEVIATIONS)


class BehaviorCloning(DeepAgent):
    """Fits a policy to an expert's actions in the states that the expert visits (F10-6).

        loss = −log π(expert's action | s)

    That is cross-entropy for discrete actions and squared error for continuous ones.

    Args:
        expert: An agent, or any function from an observation to an action. It acts in `learn`, so
            the history shows its returns. Without one, pass recorded steps to `fit` or `update`.
        batch_size: Examples in each update.
        buffer_size: Number of recent examples to keep.
        train_every: Steps between updates in `learn`.

    References:
        Pomerleau (1989), ALVINN: An Autonomous Land Vehicle in a Neural Network.
    """

    expert: Agent | Callable | None = None
    lr: Positive | Schedule = 3e-3
    batch_size: Count = 64
    buffer_size: Fixed[Count] = 100_000
    train_every: Count = 2

    warmup, gradient_steps = 0, 1

    def build(self) -> None:
        self._require_memoryless_expert()
        if isinstance(self.normalizer, VectorNormalizer):
            self.normalizer.normalize = standardize_within_data  # type: ignore[method-assign]
        outputs = self.actions.outputs
        self.policy = self.make_network(
            lambda size: MLP((size, *self.hidden, outputs), layer_norm=self.layer_norm),
            outputs,
            self.network,
        )
        self.optimizer = self.make_optimizer(self.policy)
        forms = [(self.observations.shape, self.observations.dtype), self.get_label_form()]
        forms += [((self.actions.mask_size,), bool)] if self.action_mask else []
        if segments := getattr(self.observations, "segments", None):
            self.buffer: ExampleBuffer = MixedExampleBuffer(self.buffer_size, forms, segments)
        else:
            self.buffer = ExampleBuffer(self.buffer_size, forms)
        self.collector.request_raw()
        self._labels: dict[int, Any] = {}  # By environment, for the step in progress.

    def select_actions(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        actions = self.actions.distribution(self.policy(observations), masks, None).mode()
        if not self.collector.is_current(observations):  # The expert is asked only in training.
            return actions
        return self.consult_expert(actions, masks, rng)

    def consult_expert(self, actions: np.ndarray, masks: Mask, rng: np.random.Generator) -> Any:
        """Label the collector's observations, and replace the actions that the expert selects."""
        if self.expert is None:
            raise ValueError("learn needs expert=. For recorded steps, use fit.")
        collector = self.collector
        for row, env in enumerate(collector.env_indices):
            if not collector.is_recorded(env):  # Its observation is a terminal one.
                continue
            answer = self.query_expert(collector.raw_observations[env], collector.raw_masks[env])
            self._labels[env] = label = self.encode_label(answer)
            if self.is_expert_acting(rng):
                actions[row] = self.get_expert_action(label, None if masks is None else masks[row])
        return actions

    def process_transitions(self, transitions: Transitions) -> None:
        for row, env in enumerate(transitions.env_index.tolist()):
            mask = None if transitions.mask is None else transitions.mask[row]
            self.buffer.add(transitions.observation[row], self._labels[env], mask)
        for _ in range(self.count_due_updates()):
            self.update_networks(self.buffer.sample(self.batch_size, self.rng))

    def compute_loss(self, observation: Array, label: Array, mask: Array | None = None) -> Array:
        """Return the mean of −log π(label | observation) over a batch."""
        outputs = self.policy(observation)
        policy = self.actions.distribution(outputs, mask, namespace(outputs).zeros_like(outputs))
        return -mean(policy.log_prob(label))

    def update_networks(self, batch: tuple[Array, ...]) -> None:
        self.optimizer.minimize(self.compute_loss, *batch)

    def is_expert_acting(self, rng: np.random.Generator) -> bool:
        """Return whether the expert's action is the one that the environment receives."""
        return True

    def fit(self, observations: Any, actions: Iterable | None = None, updates: int = 1000) -> None:
        """Add recorded steps, and train on all examples.

        Args:
            observations: As the environment gives them. Or a Minari dataset, or a local one's id.
            actions: The action in each observation, as the environment takes it.
            updates: Number of gradient steps.

        Raises:
            ValueError: If the two lengths differ, are 0, or exceed `buffer_size`.
        """
        updates = check("updates", updates, Count)
        if is_dataset(observations) != (actions is None):
            raise ValueError("fit takes observations and actions, or a dataset and no actions.")
        if actions is None:
            episodes = list(read_episodes(observations, self))
            observations = [x for episode in episodes for x in episode.observations[:-1]]
            actions = [action for episode in episodes for action in episode.actions]
        inputs = [self.observations.encode(observation) for observation in observations]
        labels = [self.encode_label(action) for action in actions]
        if len(inputs) != len(labels) or not inputs:
            raise ValueError(
                f"fit needs one action for each observation, and at least one of each. It got "
                f"{len(inputs)} observations and {len(labels)} actions."
            )
        if len(inputs) > self.buffer_size:
            raise ValueError(f"To keep {len(inputs):,} examples, raise buffer_size to that many.")
        for observation, label in zip(inputs, labels, strict=True):
            self.buffer.add(observation, label, True)
        self.normalizer.update(np.array(inputs))
        with self.framework.training():
            for _ in range(updates):
                self.update_networks(self.buffer.sample(self.batch_size, self.rng))
        self._check_reports()

    def update(self, observation: Any, action: Any, *step: Any, **named: Any) -> None:  # type: ignore[override]
        """Learn from a step of your own loop. With no `expert`, its action is the label."""
        mask = named.get("mask")
        answer = action if self.expert is None else self.query_expert(observation, mask)
        self._labels[0] = self.encode_label(answer)
        super().update(observation, action, *step, **named)

    # The expert's answers, and how they are stored. Distillation overrides these four.

    def query_expert(self, observation: Any, mask: Any) -> Any:
        """Return the expert's action for an unencoded observation."""
        expert: Any = self.expert
        return (
            expert.act(observation, mask=mask) if isinstance(expert, Agent) else expert(observation)
        )

    def encode_label(self, answer: Any) -> Any:
        """Return an expert's answer as it is stored."""
        label = self.actions.encode(answer)
        if not np.isfinite(label).all():
            raise ValueError(f"The expert's action {answer!r} is not finite.")
        return label

    def get_label_form(self) -> tuple[tuple[int, ...], Any]:
        """Return the shape and type of a stored label."""
        outputs = np.zeros((1, self.actions.outputs), np.float32)
        shape = self.actions.distribution(outputs, None, None).mode().shape[1:]
        return shape, np.float32 if self.actions.gaussian_size else np.int64

    def get_expert_action(self, label: Any, mask: Mask) -> Any:
        """Return the encoded action that a label stands for."""
        if mask is not None:
            offsets = np.cumsum([0, *self.actions.sizes[:-1]]) if self.actions.is_factorized else 0
            if not mask[np.ravel(label)[: np.size(offsets)].astype(int) + offsets].all():
                raise ValueError(f"Step {self.steps + 1}: the expert chose a masked action.")
        return label

    def _select_for_each(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        actions = super()._select_for_each(observations, masks, explore, rng)
        needs_labels = self._is_overridden("_choose") and self.collector.is_current(observations)
        return self.consult_expert(actions, masks, rng) if needs_labels else actions

    def _require_memoryless_expert(self) -> None:
        if getattr(self.expert, "has_memory", False):
            raise ValueError(
                "expert has memory, so it cannot label single observations. Pass its episodes from "
                "rlbook.record_dataset to fit."
            )

    def _apply_assignment(self, name: str, previous: Any) -> None:
        self._require_memoryless_expert()
        super()._apply_assignment(name, previous)

    def _update_statistics(self, batch: Any, is_after: bool) -> None:
        is_due = self.updates < NORMALIZER_INTERVAL or self.updates % NORMALIZER_INTERVAL == 0
        if is_due and not is_after:
            self.normalizer.update(batch[0])

    def _codecs(self) -> tuple[Any, Any]:
        env = getattr(self, "env", None)
        return self.make_observation_codec(), action_codec(self.action_space, self.action_mask, env)
