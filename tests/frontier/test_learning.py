"""The methods of chapter 10 on tasks with exact results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rlbook
from rlbook import dp, envs, frontier, mc_td, mdp
from rlbook.buffers import Rollout
from tests.conformance import tiny
from tests.frontier.tasks import Navigation
from tests.solving import SEED

PUCK = "rlbook/Puck-v0"  # The zero action returns about −20, and the best policy about −3.


def get_mean_return(policy, env=None, episodes=20):
    return rlbook.evaluate(policy, env, episodes=episodes, seed=0).mean


def test_executor_matches_serial_run_and_sends_weights_once():
    class CountingExecutor(ThreadPoolExecutor):
        snapshot_count = 0

        def submit(self, function, request, *weights):
            self.snapshot_count += len(weights)
            return super().submit(function, request, *weights)

    (serial := frontier.EvolutionStrategies(PUCK, seed=0)).learn(episodes=6 * 16)
    with CountingExecutor(1) as pool:
        parallel = frontier.EvolutionStrategies(PUCK, seed=0, executor=pool)
        parallel.learn(episodes=6 * 16)
    assert np.array_equal(parallel.mean, serial.mean)
    assert pool.snapshot_count == 8  # The first generation's pairs.


@pytest.mark.parametrize(
    "agent_class", [frontier.BehaviorCloning, frontier.DAgger, frontier.Distillation]
)
def test_imitation_agents_apply_the_action_mask(agent_class):
    """The environment raises on a masked action."""
    (expert := mc_td.QLearning(tiny.Masked, action_mask=True, seed=0)).learn(100)
    (agent := agent_class(tiny.Masked, expert=expert, action_mask=True, seed=0)).learn(100)
    assert get_mean_return(agent) == 0
    start = tiny.Masked().show(0)
    assert [agent.act(start, mask=mask) for mask in np.eye(3, dtype=bool)] == [2, 3, 4]


def test_the_inferred_reward_gives_the_experts_policy():
    world, mud = mdp.MDP.from_env(envs.GridWorld(["...", "...", "G.."])), np.arange(9) == 3
    true_model = frontier.with_reward(world, -1 - 9 * mud)
    expert = dp.value_iteration(true_model, gamma=1).policy
    demonstrations = [
        [step.state for step in true_model.sample(expert, seed=seed)] for seed in range(60)
    ]
    inferred = frontier.max_entropy_irl(
        world, demonstrations, np.column_stack([~mud, mud]), horizon=12
    )
    actions = dp.value_iteration(inferred.model, gamma=0.999).policy.argmax(axis=1)
    assert (expert[np.arange(9), actions] > 0).all()
    assert actions[0] == 1  # Around the mud, although straight down is shorter.


def test_randomized_tasks_are_seeded_and_applied():
    env = frontier.Randomized(PUCK, {"mass": (0.5, 2.0)})
    masses = [env.reset(seed=seed)[1]["task"]["mass"] for seed in (0, 1, 0)]
    assert masses[0] == masses[2] == env.unwrapped.mass != masses[1]
    with pytest.raises(ValueError, match="no attribute 'mas'"):
        frontier.Randomized(PUCK, {"mas": 1})


def test_successor_features_transfer_to_an_unseen_reward():
    def compute_features(state, action, next_state):
        return [next_state == 0, next_state == 6]

    corridor, tasks = envs.GridWorld(["G.....G"]), [[1, 0], [0, 1]]
    agent = frontier.SuccessorFeatures(
        corridor, features=compute_features, tasks=tasks, gamma=0.5, epsilon=1, seed=SEED
    )
    agent.learn(5000)
    values = [agent.q_values(state, [1, 4]).max() for state in range(1, 6)]
    assert values == pytest.approx([1, 0.5, 1, 2, 4], abs=1e-3)


@pytest.mark.parametrize("constant", [0.0, 3.0])
def test_clone_ignores_an_entry_that_varied_only_by_rounding_error(constant):
    rng = np.random.default_rng(0)
    observations = rng.uniform(-1, 1, (200, 4)).astype(np.float32)
    observations[:, 2] = constant + 1e-7 * (1 + constant) * observations[:, 2]
    observations[:, 0] *= 1e-7  # As small, but it determines the action.
    clone = frontier.BehaviorCloning(PUCK, seed=SEED)
    clone.fit(observations, 0.5e7 * observations[:, [0, 0]], updates=300)
    for deviation in (-0.01, 0.01):
        action = clone.act([0.8e-7, 0, constant + deviation, 0])
        assert action == pytest.approx([0.4, 0.4], abs=0.03)


def test_guided_cost_learning_compares_truncated_demonstrations_over_their_own_length():
    positions = np.float32([0.1, 0.2, 0.3, 0.4, 0.5])
    observations = np.column_stack([positions, positions])
    is_last = positions == positions[-1]
    rollout = Rollout(None, None, None, observations, is_last, is_last, None)

    def select_horizon(demonstration):
        agent = frontier.GuidedCostLearning(Navigation, demonstrations=[demonstration])
        return agent.select_horizon(rollout)

    assert select_horizon(observations[:3]) == 2
    assert select_horizon(observations[2:]) == 5


def test_conveyor_yields_the_item_in_the_new_column_and_shifts_its_rows():
    env = envs.Conveyor(columns=3, rows=2)
    env.reset(seed=0)
    env.column, env.items = 1, np.array([-1, 0, 1, 0, -1, -1])
    observation, reward, *_ = env.step(2)
    assert reward == 1 and observation[:6].tolist() == [0, 0, 1, 0, -1, -1]
    assert env.step(2)[1] == -1 and env.column == 2
