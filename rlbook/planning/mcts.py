"""Decision-time planning: search from the current state, then act (F9-11)."""

import math
import time
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rlbook.core.masks import encode_mask, read_mask
from rlbook.core.settings import Configurable, Count, Fixed, Natural, NonNegative, Probability
from rlbook.planning.adapters import CopiedEnvironment, TableGame, convert_to_game
from rlbook.planning.game import Engine, State, validate_state
from rlbook.planning.search import SearchConfig, compute_score, run_simulations
from rlbook.planning.tree import CHILD, COUNT, NEXT, Tree

CHUNK_SECONDS = 0.05  # Compiled code cannot be interrupted, so it runs in chunks of this duration.


@dataclass(frozen=True, repr=False)
class Node:
    """The search statistics of one state. Values are those of the player to move.

    Args:
        game: The game that was searched.
        tree: The arrays of the whole search tree.
        rules: The parameters of the search.
        index: This state's index in `tree`. The root is 0.
    """

    game: Any
    tree: Tree
    rules: SearchConfig
    index: int = 0

    def __repr__(self) -> str:
        return f"Node(visits={self.visits.tolist()}, q_values={self.q_values.round(3).tolist()})"

    @property
    def state(self) -> State:
        """The game state of this node."""
        stored = self.tree.states[self.index]
        if self.tree.states.dtype == object:
            return stored
        return tuple(stored.tolist()) if stored.ndim else int(stored)

    @property
    def visits(self) -> np.ndarray:
        """N(s, a), shape (actions,). In a game with cycles, one simulation may add several."""
        return self.tree.visits[self.index].copy()

    @property
    def q_values(self) -> np.ndarray:
        """The mean return after each action, or NaN if it is unvisited, shape (actions,)."""
        return np.where(self.visits > 0, self.tree.q_values[self.index], np.nan)

    @property
    def scores(self) -> np.ndarray:
        """The selection scores of the next simulation, −∞ where illegal, shape (actions,)."""
        tree, node = self.tree, self.index
        actions = range(tree.legal.shape[1])
        scores = [compute_score(tree, node, a, self.visits.sum(), self.rules) for a in actions]
        return np.where(tree.legal[node], scores, -np.inf)

    @property
    def action(self) -> int:
        """The most visited action. Ties are broken by value."""
        visits = self.visits
        return int(np.where(visits == visits.max(), self.q_values, -np.inf).argmax())

    def children(self, action: int) -> list["Node"]:
        """Return the non-terminal next states observed after `action`, the most frequent first."""
        links, link = [], self.tree.first_links[self.index, action]
        while link:
            links.append(self.tree.links[link])
            link = links[-1][NEXT]
        links.sort(key=lambda row: -row[COUNT])
        return [Node(self.game, self.tree, self.rules, int(row[CHILD])) for row in links]


class MCTS(Configurable):
    """Monte Carlo tree search with UCB1 and random rollouts. It is a policy, and learns nothing.

    Args:
        game: A `Game`, an `mdp.MDP`, a tabular environment, or any other Env whose copy keeps its
            state. The last is searched from the current state of that Env object.
        simulations: Simulations for each decision.
        exploration: C in UCB1. By default it scales with the range of the observed returns.
        backup: A state's value is the "mean" of the returns through it, as in the book, or the
            "max" of its action values. The default is "max" for a tabular model, whose states
            recur often enough to average out the sampling variance, and otherwise "mean".
        gamma: Discount factor.
        horizon: Maximum number of steps in one simulation.
        action_mask: Whether to apply an environment's `info["action_mask"]`.
        compiled: False runs the same search as Python, where print and breakpoints work.
        seed: Seed of the rollouts and of tie-breaking.

    References:
        Kocsis and Szepesvári (2006), Bandit Based Monte-Carlo Planning.
    """

    game: Any = field(kw_only=False)
    simulations: Count = 1000
    exploration: NonNegative | None = None
    backup: Literal["mean", "max"] | None = None
    gamma: Probability = 0.99
    horizon: Count = 1000
    action_mask: Fixed[bool] = False
    compiled: bool = True
    seed: Fixed[Natural | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.game = convert_to_game(self.game, self.action_mask)
        self.backup = self.backup or self._get_default_backup()
        self.rng = np.random.default_rng(self.seed)

    def search(self, state: State = None, *, mask: Any = None) -> Node:
        """Build a new search tree.

        Args:
            state: The root state; by default the game's initial state.
            mask: `info["action_mask"]`, needed only for an environment that is searched on copies
                and has no `action_masks()` method.

        Returns:
            The root node.

        Raises:
            ValueError: If `state` is invalid, or a non-terminal state has no legal action.
        """
        game = self.game
        if isinstance(game, CopiedEnvironment):
            state = game.start()
            if self.action_mask:
                flags = read_mask(game.env, {}) if mask is None else mask
                game.mask = encode_mask(flags, game.actions)
        state = validate_state(game, state)
        remaining, chunk_size = self.simulations, 1000
        engine = Engine(game, self.rng, self.compiled)
        tree = engine.create_search_tree([state], remaining, self.horizon)
        exploration = math.nan if self.exploration is None else float(self.exploration)
        backup = self.backup or self._get_default_backup()
        config = SearchConfig(self.gamma, exploration, False, backup == "max")
        while remaining:
            start_time, count = time.perf_counter(), min(remaining, chunk_size)
            self.simulate(engine, tree, count, config)
            remaining -= count
            chunk_size *= 2 if time.perf_counter() - start_time < CHUNK_SECONDS else 1
        return Node(game, tree, config)

    def simulate(self, engine: Engine, tree: Tree, count: int, config: SearchConfig) -> None:
        """Add `count` simulations to `tree`, compiled if the game supports it."""
        engine.run(run_simulations, tree, count, config, engine.rng)

    def act(self, state: State = None, *, mask: Any = None) -> Any:
        """Return the most visited action of `search(state, mask=mask)`, for the game or Env."""
        action = self.search(state, mask=mask).action
        if isinstance(self.game, CopiedEnvironment):
            return self.game.actions.decode(action)
        return action

    __call__ = act

    def _get_default_backup(self) -> Literal["mean", "max"]:
        return "max" if isinstance(self.game, TableGame) else "mean"
