"""Network-guided search from a batch of root states, and self-play."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlbook.planning.game import Engine, Game, State
from rlbook.planning.search import SearchConfig, back_up_and_descend
from rlbook.planning.tree import NO_NODE, Tree

LeafEvaluator = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps states (n,) and legal (n, actions) to priors (n, actions) and the movers' values (n,)."""


class Examples(NamedTuple):
    """Training examples, one for each position of self-play."""

    features: np.ndarray  # (positions, features)
    legal: np.ndarray  # (positions, actions): 1 or 0
    policy: np.ndarray  # (positions, actions): π, each action's fraction of the search's visits
    outcome: np.ndarray  # (positions,): z, the return of the player to move


def run_guided_search(
    engine: Engine,
    tree: Tree,
    evaluate_leaves: LeafEvaluator,
    simulations: int,
    config: SearchConfig,
    rollout_weight: float,
    root_noise: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> None:
    """Simulate from all roots in lockstep, so that one network call evaluates every leaf."""
    leaves, estimates = np.arange(len(tree.depths)), np.zeros(len(tree.depths))
    for remaining in range(simulations, -1, -1):
        has_leaf = leaves != NO_NODE
        if len(nodes := leaves[has_leaf]):
            legal = tree.legal[nodes]
            priors, estimates[has_leaf] = evaluate_leaves(tree.states[nodes], legal)
            at_roots = remaining == simulations
            tree.priors[nodes] = root_noise(priors, legal) if root_noise and at_roots else priors
        arguments = tree, leaves, estimates, rollout_weight, remaining > 0, config, engine.rng
        engine.run(back_up_and_descend, *arguments)


def run_self_play(
    game: Game,
    search_roots: Callable[[Sequence[State]], Tree],
    game_count: int,
    exploring_moves: int,
    gamma: float,
    horizon: int,
    rng: np.random.Generator,
) -> tuple[Examples, np.ndarray, np.ndarray]:
    """Run `game_count` parallel games. Return the examples, player 0's returns and the lengths.

    The first `exploring_moves` are sampled from π, and later moves maximize it.
    """
    states, active = [game.start()] * game_count, np.arange(game_count)
    turns: list[Any] = []
    returns, lengths = np.zeros(game_count), np.zeros(game_count, np.int64)
    while len(active) and len(turns) < horizon:
        tree, roots = search_roots(states), slice(len(states))
        policy = tree.visits[roots] / tree.visits[roots].sum(axis=1, keepdims=True)
        scores = rng.multinomial(1, policy) if len(turns) < exploring_moves else policy
        actions = np.where(policy > 0, scores, -1).argmax(axis=1).tolist()
        results = [game.step(*move, rng) for move in zip(states, actions, strict=True)]

        signs = tree.signs[roots]
        rewards = signs * [reward for _, reward, _ in results]  # Player 0's.
        positions = game.features(tree.states[roots]), tree.legal[roots], policy  # type: ignore[attr-defined]
        turns.append((active, signs, rewards, positions))
        returns[active] += rewards
        lengths[active] += 1
        states = [state for state, _, done in results if not done]
        active = active[[not done for _, _, done in results]]

    batches, discounted_returns = [], np.zeros(game_count)
    for indices, signs, rewards, positions in reversed(turns):
        discounted_returns[indices] = rewards + gamma * discounted_returns[indices]
        batches.append((*positions, signs * discounted_returns[indices]))
    columns = (np.concatenate(column, dtype=np.float32) for column in zip(*batches, strict=True))
    return Examples(*columns), returns, lengths
