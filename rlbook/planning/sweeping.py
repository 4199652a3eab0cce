"""Prioritized sweeping: planning backwards from the states whose values have changed."""

import numpy as np

from rlbook.core.schedules import Schedule, Terms, convert_to_terms
from rlbook.core.settings import NonNegative, StepSize
from rlbook.jit import compilable, constant
from rlbook.mc_td.loop import Step
from rlbook.planning.dyna import ModelBasedAgent
from rlbook.planning.model import NONE, PAIR, SAME_DESTINATION


class PrioritizedSweeping(ModelBasedAgent):
    """Plans for the pairs with the largest Bellman errors under the learned model.

    An update can change its state's value, so the predecessors of that state are queued next.
    Updates are expected updates, and the pair of the real step always gets one.

    Args:
        threshold: The largest error that is not queued.

    References:
        Moore and Atkeson (1993), Prioritized Sweeping: Reinforcement Learning with Less Data
        and Less Time.
    """

    alpha: StepSize | Schedule | None = 1.0
    threshold: NonNegative | Schedule = 1e-6

    bytes_per_entry = ModelBasedAgent.bytes_per_entry + 24

    def __post_init__(self) -> None:
        super().__post_init__()
        self.priority = np.zeros(self.tries.shape)  # 0 for a pair that is not queued.
        self.queue = np.zeros(self.tries.shape, np.int64)  # A binary heap of pairs.
        self.heap_index = np.zeros(self.tries.shape, np.int64)  # Each pair's index in it.
        self.n_queued = np.zeros(1, np.int64)

    @constant
    def threshold_terms(self) -> Terms:
        """`threshold` as the terms of a schedule, for compiled code."""
        return convert_to_terms(self.threshold)

    @compilable
    def backup(self, step: Step) -> None:
        pair = self.add_to_model(step)
        for steps_left in range(self.planning_steps, -1, -1):
            state, action = divmod(pair, self.n_actions)
            previous_value = self.compute_max_q(state)
            self.update_q_value(state, action, self.compute_expected_target(pair))
            arrival = (
                self.first_arrival[state] if self.compute_max_q(state) != previous_value else NONE
            )
            while arrival != NONE:
                self.enqueue(self.outcomes[arrival, PAIR])
                arrival = self.outcomes[arrival, SAME_DESTINATION]
            if steps_left == 0 or self.n_queued[0] == 0:
                break
            pair = self.dequeue()

    @compilable
    def enqueue(self, pair: int) -> None:
        """Queue a pair by its absolute error, or increase its priority if it is already queued."""
        state, action = divmod(pair, self.n_actions)
        error = abs(self.compute_expected_target(pair) - self.q[state, action])
        if error <= max(self.evaluate_schedule(self.threshold_terms), self.priority[pair]):
            return
        if self.priority[pair] == 0:
            self.heap_index[pair] = self.n_queued[0]
            self.n_queued[0] += 1
        self.priority[pair], heap_index = error, self.heap_index[pair]
        while heap_index > 0 and self.priority[self.queue[(heap_index - 1) // 2]] < error:
            self.set_heap_entry(self.queue[(heap_index - 1) // 2], heap_index)
            heap_index = (heap_index - 1) // 2
        self.set_heap_entry(pair, heap_index)

    @compilable
    def dequeue(self) -> int:
        """Remove and return the pair with the highest priority."""
        queue, priority, size = self.queue, self.priority, self.n_queued[0] - 1
        first, last, heap_index = queue[0], queue[size], 0
        while 2 * heap_index + 1 < size:
            child = 2 * heap_index + 1
            if child + 1 < size and priority[queue[child + 1]] > priority[queue[child]]:
                child += 1
            if priority[queue[child]] <= priority[last]:
                break
            self.set_heap_entry(queue[child], heap_index)
            heap_index = child
        self.set_heap_entry(last, heap_index)
        self.n_queued[0], priority[first] = size, 0.0
        return first

    @compilable
    def set_heap_entry(self, pair: int, heap_index: int) -> None:
        """Store a pair at an index of the heap."""
        self.queue[heap_index], self.heap_index[pair] = pair, heap_index

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = super()._arrays()
        arrays["place"] = arrays.pop("heap_index")  # Its key in checkpoints.
        return arrays
