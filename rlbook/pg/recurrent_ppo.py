"""PPO with memory, for environments whose observations do not reveal their state."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from rlbook.buffers import Rollout
from rlbook.core.masks import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, Probability
from rlbook.core.transitions import Transitions
from rlbook.nn import MLP, Array, Network
from rlbook.nn.recurrent import RecurrentNet
from rlbook.pg.memory import Memory
from rlbook.pg.policy_agent import GAIN, Batch
from rlbook.pg.ppo import PPO


class RecurrentPPO(PPO):
    """PPO whose actor and critic read a hidden state, h_t = GRU(h_{t−1}, o_t), with h = 0 at reset.

        collect a rollout, and store the hidden state before each step
        split it into sequences, and unroll each from its stored first state
        descend PPO's loss, by backpropagation through time

    `act` and `act_batch` advance hidden states of their own: call `reset_state` between episodes.
    `value` and `distribution` read them without advancing them.

    Args:
        memory_size: Size of h.
        sequence_length: Steps that a gradient flows back through. The state itself lasts longer.
        hidden: The first layer precedes the GRU, and the others read both of their outputs.

    References:
        Schulman et al. (2017), Proximal Policy Optimization Algorithms. The GRU is that of Cho
        et al. (2014).
    """

    memory_size: Fixed[Count] = 64
    sequence_length: Count = 16
    rollout_steps: Count | Schedule = 512  # Stored states become stale as the weights change.
    lam: Probability | Schedule = 0.9
    shared: Literal[True] = True

    presets = {}  # noqa: RUF012
    has_memory = True

    def build(self) -> None:
        self.memory = Memory(self.observations, self.collector.stepper.env_count, self.memory_size)
        super().build()

    def make_mlp(self, output_count: int, module: Any, last_gain: float) -> Network:
        if module is not None:
            raise ValueError("RecurrentPPO builds its own network. Pass your module as encoder=.")
        width, *widths = self.hidden or (self.memory_size,)
        dense: Any = {"activation": self.activation, "gain": GAIN, "layer_norm": self.layer_norm}
        head = MLP((width + self.memory_size, *widths, output_count), last_gain=last_gain, **dense)

        def make_layers(size: int) -> RecurrentNet:
            return RecurrentNet(MLP((size, width), last_gain=GAIN, **dense), self.memory_size, head)

        def preprocess(inputs: Array) -> tuple[Array, ...]:
            observations, *rest = self.memory.split_inputs(inputs)
            return self.normalizer(observations), *rest

        network = self.make_network(make_layers, output_count, None)
        network.preprocess = preprocess
        return network

    def compute_policy(self, observations: Array, masks: Array | None) -> Any:
        if self.memory.has_states(observations):
            return super().compute_policy(observations, masks)
        return self.make_distribution(self.memory.run_step(self.actor, observations), masks)

    def process_transitions(self, transitions: Transitions) -> None:
        super().process_transitions(self.memory.advance(self.actor, transitions))

    def estimate_advantages(self, rollout: Rollout) -> Batch:
        batch, continues = (
            super().estimate_advantages(rollout),
            np.append(False, ~rollout.last[:-1]),
        )
        return batch._replace(observation=np.column_stack([batch.observation, continues]))

    def split_batch(self, batch: Batch) -> Iterator[Batch]:
        return self.memory.split_sequences(batch, self.sequence_length, self.batch_size, self.rng)

    def value(self, observation: Any) -> float:
        observations, states = (
            self.observations.encode(observation)[None],
            self.memory.get_acting_states(1),
        )
        return float(self.predict_values(self.memory.append_states(observations, states))[0])

    def distribution(self, observation: Any, mask: Any = None) -> Any:
        with self.memory.act(advances=False):
            return super().distribution(observation, mask)

    def act(self, observation: Any, **options: Any) -> Any:
        with self.memory.act():
            return super().act(observation, **options)

    def act_batch(self, observations: Any, **options: Any) -> Any:
        with self.memory.act():
            return super().act_batch(observations, **options)

    def reset_state(self, ended: Any = None) -> None:
        if ended is None:
            self.memory.acting_states = None
        else:
            states = self.memory.get_acting_states(len(ended))
            self.memory.acting_states = states * ~np.array(ended, bool)[:, None]

    @contextlib.contextmanager
    def _isolate_state(self) -> Iterator[None]:
        states, self.memory.acting_states = self.memory.acting_states, None
        try:
            yield
        finally:
            self.memory.acting_states = states

    def _select_for_each(self, observations: np.ndarray, masks: Mask, *options: Any) -> np.ndarray:  # type: ignore[override]
        if not self._is_overridden("_choose"):
            return self.select_actions(observations, masks, *options)
        actions = []
        for row, state in enumerate(self.memory.get_current_states(len(observations))):
            with self._isolate_state(), self.memory.act():
                self.memory.acting_states = state[None]
                mask = None if masks is None else masks[row]
                actions.append(self._choose(observations[row], mask, *options))
        self.memory.run_step(self.actor, observations)
        return np.array(actions)

    def _complete_own_loop_step(self, batch: Transitions) -> Transitions:
        inputs = self.memory.append_states(batch.observation, self.memory.training_states[:1])
        if batch.terminated[0] or batch.truncated[0]:
            self.reset_state()
        completed = super()._complete_own_loop_step(batch._replace(observation=inputs))
        return completed._replace(observation=batch.observation)

    def _update_statistics(self, batch: Batch, is_after: bool) -> None:
        observations = self.memory.split_inputs(batch.observation)[0]
        super()._update_statistics(batch._replace(observation=observations), is_after)
