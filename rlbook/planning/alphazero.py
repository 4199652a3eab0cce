"""AlphaZero: a network guides the search, and the search results train the network (F9-12)."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any, Self

import numpy as np

from rlbook.core.history import History
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, Natural, NonNegative, Positive, Probability, check
from rlbook.nn import MLP, Array, namespace
from rlbook.planning.boards import ConnectFour, InARow, TicTacToe
from rlbook.planning.game import Engine, State, get_legal_actions, require_game, validate_state
from rlbook.planning.learner import Callbacks, Learner
from rlbook.planning.mcts import Node
from rlbook.planning.search import SearchConfig
from rlbook.planning.self_play import Examples, run_guided_search, run_self_play
from rlbook.planning.shapes import require_shape
from rlbook.planning.tree import Tree


def split_policy_and_value(output: Array, legal: Array) -> tuple[Array, Array]:
    """Return log p over the legal actions, shape (batch, actions), and v, shape (batch,)."""
    require_shape((output.shape[0], output.shape[1] - 1), legal=legal)
    return namespace(output).log_softmax(output[:, :-1] + 1e9 * (legal - 1)), output[:, -1]


def alphazero_loss(output: Array, legal: Array, policy: Array, outcome: Array) -> Array:
    """Compute the mean of (z − v)² − Σ π log p (F9-12).

    Args:
        output: Action logits followed by the value v, shape (batch, actions + 1).
        legal: 1.0 for a legal action and 0.0 otherwise, shape (batch, actions).
        policy: The search's visit distribution π, shape (batch, actions).
        outcome: The return z of the player to move, shape (batch,).

    Returns:
        The scalar loss.

    Raises:
        ValueError: If the shapes do not match.
    """
    xp = namespace(output)
    log_priors, value = split_policy_and_value(output, legal)
    require_shape(log_priors.shape, policy=policy)
    require_shape(value.shape, outcome=outcome)
    return xp.mean((outcome - value) ** 2 - xp.sum(policy * log_priors, axis=-1))


class AlphaZero(Learner):
    """Learns a game from its rules by self-play (Silver et al., 2018).

    `steps` counts moves of self-play, and `episodes` counts games.

    Args:
        game: A `Game` that also has `features(states)`, returning shape (states, features).
        simulations: Simulations for each move.
        exploration: The coefficient C in PUCT.
        rollout_weight: AlphaGo's λ. A leaf's value is (1 − λ)·network + λ·random rollout.
        noise: Fraction of Dirichlet noise in the root's priors.
        concentration: Parameter of that Dirichlet distribution.
        exploring_moves: Number of opening moves that are sampled from the visit counts.
        gamma: Discount factor. Changing it clears `examples`, whose returns used the old value.
        horizon: Maximum number of moves. A longer game is truncated.
        n_envs: Number of parallel games in one round of self-play.
        reuse: Average number of times that a position is sampled for training.
        lr: Adam's learning rate.
        hidden: Width of each hidden layer.
        batch_size: Positions in each gradient step.
        buffer_size: Number of most recent positions to keep.
        network: A module or model from shape (batch, features) to the logits and then one value.
        compiled: False runs the search as Python.
    """

    game: Any = field(kw_only=False)
    simulations: Count = 32
    exploration: NonNegative | Schedule = 4.0
    rollout_weight: Probability | Schedule = 0.0
    noise: Probability | Schedule = 0.5
    concentration: Positive | Schedule = 1.0
    exploring_moves: Natural = 10
    gamma: Probability = 1.0
    horizon: Count = 1000
    n_envs: Count = 128
    reuse: Positive | Schedule = 8.0
    lr: Positive | Schedule = 3e-3
    hidden: Fixed[tuple[Count, ...]] = (128, 128)
    batch_size: Count = 256
    buffer_size: Count = 30_000
    network: Fixed[Any] = None
    compiled: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_game(self.game, "features")
        features = np.asarray(self.game.features([validate_state(self.game, None)]), np.float32)
        if features.ndim != 2 or len(features) != 1:
            raise ValueError(f"features of one state must have shape (1, n), not {features.shape}.")
        action_count = self.game.n_actions
        if self.network is None:
            layers = MLP((features.shape[1], *self.hidden, action_count + 1), last_gain=0.1)
            self.net = self.framework.network(layers, self.rng)
        else:
            self.net = self.framework.adopt(self.network)
            if (shape := self.net.predict(features).shape) != (1, action_count + 1):
                raise ValueError(
                    f"network= must return shape (batch, {action_count + 1}), not {shape}."
                )
        self.optimizer = self.framework.adam(self.net, lr=self._get_current(self.lr))
        self._compiled_update = self.framework.compile(self.take_gradient_step)
        shapes = features.shape[1:], (action_count,), (action_count,), ()
        self.examples = Examples(*(np.zeros((0, *shape), np.float32) for shape in shapes))

    def __repr__(self) -> str:
        return f"AlphaZero({self.game}, {self.episodes:,} games)"

    @property
    def episodes(self) -> int:
        """The cumulative number of self-play games."""
        return len(self.history)

    def learn(
        self,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        progress: bool | None = None,
        callback: Callbacks = None,
    ) -> History:
        """Alternate rounds of self-play and gradient descent until either limit is reached.

        Args:
            steps: Number of additional moves, rounded up to whole rounds.
            episodes: Number of additional games.
            progress: Whether to show a progress bar.
            callback: Called with the agent after each round. Returning True stops training.

        Returns:
            The history, in which a game's return is the first player's.

        Raises:
            FloatingPointError: If the loss is not finite.
        """
        game_count = check("episodes", episodes, Count | None) or np.inf
        rounds = self._generate_rounds(self.episodes + game_count)
        self._run_training(rounds, steps, episodes, callback, progress)
        return self.history.snapshot()

    def search(self, state: State = None, *, simulations: int | None = None) -> Node:
        """Search without root noise.

        Args:
            state: The root state; by default the initial state.
            simulations: Overrides the hyperparameter for this call.

        Returns:
            The root node.
        """
        count = check("simulations", simulations, Count | None) or self.simulations
        tree = self.run_search([validate_state(self.game, state)], count, self._generators[1], None)
        return Node(self.game, tree, self._get_search_config())

    def act(self, state: State = None, *, simulations: int | None = None) -> int:
        """Return the most visited action of `search(state, simulations=simulations)`."""
        return self.search(state, simulations=simulations).action

    __call__ = act

    def action_probs(self, state: State = None) -> np.ndarray:
        """Return the network's priors for `state`, without search, shape (actions,)."""
        return self._evaluate_state(state)[0][0]

    def value(self, state: State = None) -> float:
        """Return the network's value of `state` for the player to move, without search."""
        return float(self._evaluate_state(state)[1][0])

    def _generate_rounds(self, last_episode: float) -> Iterator[None]:
        while True:
            self.train_round(int(min(self.n_envs, last_episode - self.episodes)))
            yield

    def train_round(self, game_count: int) -> None:
        """Run `game_count` games of self-play, then train on the most recent positions."""
        options = self.exploring_moves, self.gamma, self.horizon, self.rng
        new, returns, lengths = run_self_play(self.game, self._search_roots, game_count, *options)
        columns = map(np.concatenate, zip(self.examples, new, strict=True))
        self.examples = Examples(*(column[-self.buffer_size :] for column in columns))
        self.history.add_episodes(np.stack([returns, lengths, self.steps + lengths.cumsum()], 1))
        self.history.total_steps += int(lengths.sum())

        self.optimizer.set_lr(self._get_current(self.lr))
        sample_count = self._get_current(self.reuse) * lengths.sum()
        shape = max(1, round(sample_count / self.batch_size)), self.batch_size
        for indices in self.rng.integers(len(self.examples.outcome), size=shape):
            loss = self._compiled_update(*(column[indices] for column in self.examples))
            if not np.isfinite(loss):
                raise FloatingPointError(
                    f"Step {self.steps}: the loss is not finite. The last finite weights are kept."
                )
        self.history.log(loss=float(loss))

    def take_gradient_step(self, features: Array, *targets: Array) -> Array:
        """Minimize `alphazero_loss` on one batch of `Examples`, and return the loss."""
        return self.optimizer.minimize(lambda: alphazero_loss(self.net(features), *targets))

    def _evaluate_states(self, states: Any, legal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        output = self.net.predict(np.asarray(self.game.features(states), np.float32))
        log_priors, values = split_policy_and_value(output, legal.astype(np.float32))
        return np.exp(log_priors), values

    def _evaluate_state(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        state = validate_state(self.game, state)
        legal = np.isin(np.arange(self.game.n_actions), get_legal_actions(self.game, state))
        return self._evaluate_states([state], legal[None])

    def add_noise(self, priors: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Mix Dirichlet noise over the legal actions into priors of shape (roots, actions)."""
        fraction, concentration = map(self._get_current, (self.noise, self.concentration))
        samples = legal * (self.rng.standard_gamma(concentration, legal.shape) + 1e-300)
        return (1 - fraction) * priors + fraction * samples / samples.sum(axis=1, keepdims=True)

    def _search_roots(self, states: Sequence[State]) -> Tree:
        return self.run_search(states, self.simulations, self.rng, self.add_noise)

    def run_search(self, states: Sequence[State], simulations: int, rng: Any, noise: Any) -> Tree:
        """Search from each of `states`. `noise` is None or a function like `add_noise`."""
        engine = Engine(self.game, rng, self.compiled)
        tree = engine.create_search_tree(states, simulations, self.horizon)
        config, weight = self._get_search_config(), self._get_current(self.rollout_weight)
        run_guided_search(engine, tree, self._evaluate_states, simulations, config, weight, noise)
        return tree

    def _get_search_config(self) -> SearchConfig:
        return SearchConfig(self.gamma, self._get_current(self.exploration), guided=True)

    def _apply_assignment(self, name: str, previous: Any) -> None:
        if name == "gamma" and self.gamma != previous:
            self.examples = Examples(*(column[:0] for column in self.examples))

    def _make_generators(self) -> list[np.random.Generator]:
        # `search` uses the second stream, so that calling it cannot change what `learn` does.
        return np.random.default_rng(self.seed).spawn(2)

    def _get_components(self) -> dict[str, Any]:
        return super()._get_components() | {"network": self.net, "optimizer": self.optimizer}

    def _get_state(self) -> dict[str, Any]:
        return {"board": _get_board_arguments(self.game), "examples": list(self.examples)}

    def _restore_state(self, saved: dict[str, Any]) -> None:
        self.examples = Examples(*saved["examples"])
        self._apply_assignment("gamma", saved["settings"]["gamma"])

    @classmethod
    def _construct(cls, saved: dict[str, Any], env: Any, settings: dict[str, Any]) -> Self:
        board = saved["board"]
        if env is None and board is None:
            raise ValueError("A checkpoint holds no code: pass your game again, as env=.")
        if board and _get_board_arguments(env) not in (None, board):
            raise ValueError(f"The checkpoint was trained on {InARow(*board)}, not on {env}.")
        return cls(InARow(*board) if env is None else env, **settings)


def _get_board_arguments(game: Any) -> list[int] | None:
    is_built_in = type(game) in (InARow, TicTacToe, ConnectFour)
    return [game.rows, game.columns, game.length, game.gravity] if is_built_in else None
