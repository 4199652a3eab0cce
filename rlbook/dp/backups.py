"""The compiled Bellman backup. The methods of this chapter differ in the order of backups."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rlbook.jit import cached_njit

# With unsigned indices, Numba omits its check for a negative index at each access.
ONE = np.uint64(1)


class Dynamics(NamedTuple):
    """The arrays of an MDP that a backup reads. A policy's reward process has one action.

    The nonterminating transitions of row s · actions + a are at offsets[row] : offsets[row + 1].
    """

    offsets: np.ndarray  # (states · actions + 1,)
    next_state: np.ndarray  # (transitions,)
    probability: np.ndarray  # (transitions,)
    rewards: np.ndarray  # (states · actions,); −∞ where an action is not available
    n_actions: int
    gamma: float


def build_dynamics(continuing: sparse.csr_array, rewards: np.ndarray, gamma: float) -> Dynamics:
    """Build a `Dynamics` that shares memory with its arguments.

    Args:
        continuing: `MDP.continuing`, or the matrix of one policy.
        rewards: Shape (states, actions), or (states,) for one policy.
        gamma: Discount factor in [0, 1].
    """
    offsets, next_state = (
        index.astype(np.int32, copy=False).view(np.uint32)
        for index in (continuing.indptr, continuing.indices)
    )
    n_actions = rewards.size // len(rewards)
    return Dynamics(offsets, next_state, continuing.data, rewards.ravel(), n_actions, gamma)


def pad_transition_rows(model: Dynamics) -> Dynamics:
    """Pad rows to equal length with zero-probability transitions, if that speeds up a sweep.

    Equal lengths make the end of the inner loop predictable for the CPU's branch predictor.
    """
    lengths = np.diff(model.offsets)
    width, total = int(lengths.max()), len(model.next_state)
    padded = len(lengths) * width
    # The copy costs more than it saves for small, nearly uniform or very ragged models.
    is_beneficial = total > 10_000 and 1.02 * total < padded < 1.3 * total
    if not is_beneficial or padded >= 2**32:  # Offsets have 32 bits.
        return model
    is_original = (np.arange(width) < lengths[:, None]).ravel()
    next_state, probability = np.zeros(padded, np.uint32), np.zeros(padded)
    next_state[is_original], probability[is_original] = model.next_state, model.probability
    offsets = np.arange(0, padded + 1, width, dtype=np.uint32)
    return model._replace(offsets=offsets, next_state=next_state, probability=probability)


@cached_njit(inline="always")
def action_value(model: Dynamics, values: np.ndarray, row: int) -> float:
    """Compute q(s, a) = r(s, a) + γ Σ p(s′ | s, a) v(s′).

    Args:
        model: The MDP.
        values: v, shape (states,).
        row: s · actions + a.

    Returns:
        q(s, a).
    """
    index = np.uint64(row)
    outcome, stop = np.uint64(model.offsets[index]), model.offsets[index + ONE]
    next_value = 0.0
    while outcome < stop:  # LLVM would unroll a `for` loop, which is slower on short rows.
        next_value += model.probability[outcome] * values[model.next_state[outcome]]
        outcome += ONE
    return model.rewards[index] + model.gamma * next_value


@cached_njit(inline="always")
def backup(model: Dynamics, values: np.ndarray, state: int) -> tuple[float, int]:
    """Compute the Bellman optimality backup of one state.

    Args:
        model: The MDP.
        values: v, shape (states,).
        state: The state index.

    Returns:
        max q(s, a), and the first action that attains it.
    """
    best_value, best_action = -np.inf, 0
    for action in range(model.n_actions):
        value = action_value(model, values, state * model.n_actions + action)
        best_action = action if value > best_value else best_action
        best_value = max(best_value, value)
    return best_value, best_action


@cached_njit(inline="always")
def validate_value_shapes(model: Dynamics, old: np.ndarray, new: np.ndarray) -> None:
    """Raise `ValueError` unless both arrays have one value per state. Numba checks no index."""
    if len(old) != len(new) or len(old) * model.n_actions != len(model.rewards):
        raise ValueError("old and new must both have shape (states,).")


@cached_njit(fastmath={"contract"})
def expectation_sweep(process: Dynamics, old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """Apply v(s) ← r(s) + γ Σ p(s′ | s) v(s′) to every state, for one policy.

    Args:
        process: The policy's reward process.
        old: The values to read, shape (states,).
        new: The values to write. If it is `old`, the sweep is in place.

    Returns:
        The minimum and maximum change of a value.

    Raises:
        ValueError: If `old` or `new` does not have one value per state.
    """
    validate_value_shapes(process, old, new)
    min_change, max_change = np.inf, -np.inf
    for state in range(len(old)):
        value = action_value(process, old, state)
        change = value - old[state]
        min_change, max_change = min(min_change, change), max(max_change, change)
        new[state] = value
    return min_change, max_change


@cached_njit(fastmath={"contract"})
def optimality_sweep(model: Dynamics, old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """Apply v(s) ← max q(s, a) to every state.

    Args:
        model: The MDP.
        old: The values to read, shape (states,).
        new: The values to write. If it is `old`, the sweep is in place.

    Returns:
        The minimum and maximum change of a value.

    Raises:
        ValueError: If `old` or `new` does not have one value per state.
    """
    validate_value_shapes(model, old, new)
    min_change, max_change = np.inf, -np.inf
    for state in range(len(old)):
        value, _ = backup(model, old, state)
        change = value - old[state]
        min_change, max_change = min(min_change, change), max(max_change, change)
        new[state] = value
    return min_change, max_change


@cached_njit(fastmath={"contract"})
def improvement_sweep(
    model: Dynamics, old: np.ndarray, new: np.ndarray, actions: np.ndarray
) -> tuple[float, float]:
    """Run an `optimality_sweep`, and write each state's greedy action to `actions`, (states,)."""
    min_change, max_change = np.inf, -np.inf
    for state in range(len(old)):
        value, actions[state] = backup(model, old, state)
        change = value - old[state]
        min_change, max_change = min(min_change, change), max(max_change, change)
        new[state] = value
    return min_change, max_change


@cached_njit
def select_policy_rows(
    model: Dynamics, actions: np.ndarray, cached_actions: np.ndarray, process: Dynamics
) -> None:
    """Copy the rows of a deterministic policy into a reward process.

    Args:
        model: The MDP.
        actions: The policy, shape (states,).
        cached_actions: The actions whose rows `process` already has, or −1. Updated in place.
        process: The result of `allocate_process`. Updated in place.
    """
    has_shifted = False
    for state in range(len(actions)):
        if has_shifted or actions[state] != cached_actions[state]:
            row = np.uint64(state * model.n_actions + actions[state])
            write_index = np.uint64(process.offsets[state])
            outcome, stop = np.uint64(model.offsets[row]), model.offsets[row + ONE]
            while outcome < stop:
                process.next_state[write_index] = model.next_state[outcome]
                process.probability[write_index] = model.probability[outcome]
                outcome, write_index = outcome + ONE, write_index + ONE
            has_shifted = write_index != process.offsets[state + 1]
            process.offsets[state + 1], process.rewards[state] = write_index, model.rewards[row]
            cached_actions[state] = actions[state]


def allocate_process(model: Dynamics) -> Dynamics:
    """Allocate a reward process with one action per state, for `select_policy_rows` to fill."""
    states = len(model.rewards) // model.n_actions
    # Unwritten pages use no physical memory, so the transitions need not be counted.
    transitions = np.empty_like(model.next_state), np.empty_like(model.probability)
    return Dynamics(np.zeros(states + 1, np.uint32), *transitions, np.empty(states), 1, model.gamma)


@cached_njit
def distribute_over_maximizers(q_values: np.ndarray, tie: float) -> np.ndarray:
    """Return the policy that is uniform over the actions within `tie` of the maximum q-value."""
    policy = np.empty_like(q_values)
    states, actions = q_values.shape
    for state in range(states):
        best, tie_count = -np.inf, 0
        for action in range(actions):
            best = max(best, q_values[state, action])
        for action in range(actions):
            tie_count += q_values[state, action] >= best - tie
        for action in range(actions):
            policy[state, action] = (q_values[state, action] >= best - tie) / tie_count
    return policy
