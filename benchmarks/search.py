"""Tree search against OpenSpiel's C++ MCTS, and Dyna's planning step against the model's size."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import pyspiel
from gymnasium.wrappers import TimeLimit
from result_row import ResultRow

from rlbook import envs, planning

REPEATS, EXPLORATION = 5, 2**0.5


def time_call(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def sample_openings(count: int) -> list[list[int]]:
    """Return random openings of 0 to 6 moves, too short to end a game."""
    rng = np.random.default_rng(0)
    return [rng.integers(7, size=moves % 7).tolist() for moves in range(count)]


def measure_connect_four(simulations: int, positions: int) -> ResultRow:
    """Time UCB1 with one random rollout a leaf. Building each tree is part of the time."""
    game, peer_game = planning.ConnectFour(), pyspiel.load_game("connect_four")
    searcher = planning.MCTS(
        game, simulations=simulations, exploration=EXPLORATION, gamma=1, seed=0
    )
    rollout = pyspiel.RandomRolloutEvaluator(1, 0)
    peer_searcher = pyspiel.MCTSBot(
        peer_game, rollout, EXPLORATION, simulations, 2000, False, 0, False
    )
    own_states, peer_states = [], []
    for moves in sample_openings(positions):
        match, state = planning.Match(game), peer_game.new_initial_state()
        for move in moves:
            match.move(move)
            state.apply_action(move)
        own_states.append(match.state)
        peer_states.append(state)

    def time_simulation(search: Callable[..., object], states: list[object]) -> float:
        return 1e6 * sum(time_call(search, state) for state in states) / (positions * simulations)

    searcher.act()  # Compiles.
    pairs = [
        (
            time_simulation(searcher.act, own_states),
            time_simulation(peer_searcher.step, peer_states),
        )
        for _ in range(REPEATS)
    ]
    cost, peer_cost = np.median(pairs, axis=0)
    workload = f"MCTS, Connect Four, {simulations:,} simulations a move"
    return ResultRow(workload, "µs a simulation", cost, "OpenSpiel", peer_cost, target=2)


def measure_planning_step(side: int) -> ResultRow:
    """Time Dyna-Q on an open grid, all of whose pairs are in the model."""
    grid = envs.GridWorld(["." * side] * side)
    agent = planning.DynaQ(TimeLimit(grid, 1000), planning_steps=1000, seed=0)
    for pair, next_state in enumerate(grid.table.next_state.tolist()):
        agent.reserve_outcomes(1)
        agent.record(pair, -1.0, next_state, False)
    agent.learn(1000)  # Compiles.
    steps = 2000
    seconds = statistics.median(time_call(agent.learn, steps) for _ in range(REPEATS))
    workload = f"Dyna-Q planning step, model of {agent.n_known[0]:,} pairs"
    return ResultRow(workload, "ns", 1e9 * seconds / (steps * agent.planning_steps))


def measure_rows() -> list[ResultRow]:
    searches = [measure_connect_four(1000, positions=28), measure_connect_four(50_000, positions=2)]
    return searches + [measure_planning_step(side) for side in (5, 50, 500)]
