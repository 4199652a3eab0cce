"""Dynamic programming beside QuantEcon's DiscreteDP, at the same method and error."""

from functools import partial
from typing import Any

import numpy as np
from result_row import ResultRow
from scipy import sparse
from timing import time_interleaved

from rlbook import dp, envs, mdp

GAMMA, TOL = 0.99, 1e-6


def make_maze(side: int) -> mdp.MDP:
    """Return a stochastic grid with random walls, in which values propagate slowly."""
    cells = np.random.default_rng(0).choice([".", "#"], (side, side), p=[0.85, 0.15])
    cells[-2:, -2:] = "G"
    return mdp.MDP.from_env(envs.GridWorld(cells.tolist(), slip=0.2))


def make_peer_model(model: mdp.MDP) -> Any:
    """Convert the MDP for QuantEcon, which needs an absorbing state for termination."""
    from quantecon.markov import DiscreteDP

    transitions, rewards = model.continuing, model.rewards.ravel()
    state, action = np.divmod(np.arange(rewards.size), model.n_actions)
    if model.ending.any():
        termination_column = sparse.csr_array(model.ending.reshape(-1, 1))
        transitions = sparse.block_array(
            [[transitions, termination_column], [None, sparse.eye_array(1)]]
        )
        state, action = np.append(state, model.n_states), np.append(action, 0)
        rewards = np.append(rewards, 0)
    return DiscreteDP(rewards, sparse.csr_matrix(transitions), GAMMA, state, action)


def measure_rows() -> list[ResultRow]:
    models = {
        "Taxi": mdp.MDP.from_env("Taxi-v4"),
        "200×200 maze": make_maze(200),
        "100,000 random states": mdp.random_mdp(100_000, actions=4, successors=5, seed=0),
    }
    rows = []
    for method in (dp.value_iteration, dp.modified_policy_iteration):
        method(models["Taxi"], GAMMA)  # Compilation stays out of both timings.
        make_peer_model(models["Taxi"]).solve(method.__name__)
        for name, model in models.items():
            # QuantEcon's epsilon bounds the error of the values by epsilon / 2.
            peer = partial(
                make_peer_model(model).solve, method.__name__, epsilon=2 * TOL, max_iter=10**5
            )
            solve = partial(method, model, GAMMA, tol=TOL)
            (seconds, solution), (peer_seconds, peer_solution) = time_interleaved(
                solve, peer, min_seconds=3.0
            )
            assert np.abs(peer_solution.v[: model.n_states] - solution.values).max() < 2 * TOL
            counts = f"{solution.iterations:,} against {peer_solution.num_iter:,} iterations"
            workload = f"`{method.__name__}`, {name} ({counts})"
            rows.append(
                ResultRow(workload, "ms", 1e3 * seconds, "QuantEcon", 1e3 * peer_seconds, target=2)
            )
    return rows
