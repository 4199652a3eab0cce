"""What the methods of chapter 10 learn with their default hyperparameters."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import rlbook
from rlbook import dp, envs, frontier, mdp, pg, planning
from tests.frontier.tasks import Navigation, PixelTarget
from tests.solving import SEED, assert_solves

PUCK = "rlbook/Puck-v0"  # The zero action returns about −20, and the best policy about −3.


def get_mean_return(policy, env=None, episodes=20):
    return rlbook.evaluate(policy, env, episodes=episodes, seed=0).mean


def push_to_goal(observation):
    return (3 * (0.5 - observation[:2]) - 1.2 * observation[2:]).clip(-1, 1)


@pytest.mark.parametrize(
    "agent_class", [frontier.CEM, frontier.CMAES, frontier.EvolutionStrategies]
)
@pytest.mark.parametrize(("env", "target"), [("CartPole-v1", 475), (PUCK, -6)])
def test_derivative_free_search(agent_class, env, target):
    assert_solves(agent_class, env, target, steps=60_000)


def test_dagger_corrects_the_covariate_shift_of_cloning():
    def measure_drift(agent_class, seed):
        lane = partial(gym.make, "rlbook/Lane-v0", max_episode_steps=1000)
        (agent := agent_class(lane, expert=envs.Lane.expert, seed=seed)).learn(500)
        return max(abs(time_step.observation[0]) for time_step in rlbook.play(agent, seed=0))

    seeds = range(SEED, SEED + 5)
    assert max(measure_drift(partial(frontier.DAgger, beta=0), seed) for seed in seeds) < 0.1
    assert max(measure_drift(frontier.BehaviorCloning, seed) for seed in seeds) > 0.5


def test_cloning_from_arrays():
    states = np.random.default_rng(0).uniform(-1.5, 1.5, (500, 4))
    agent = frontier.BehaviorCloning(PUCK, seed=SEED)
    assert get_mean_return(agent) < -10
    agent.fit(states, [push_to_goal(state) for state in states], updates=500)
    assert get_mean_return(agent) > -5
    with pytest.raises(ValueError, match="one action for each"):
        agent.fit(states, [])


def test_guided_cost_learning_never_reads_the_reward():
    demonstrations = [
        [m.observation for m in rlbook.play(push_to_goal, PUCK, seed=s)] for s in range(20)
    ]
    misleading = gym.wrappers.TransformReward(gym.make(PUCK), lambda reward: -reward)
    agent = frontier.GuidedCostLearning(misleading, demonstrations=demonstrations, seed=SEED)
    agent.learn(8000)
    assert get_mean_return(agent, PUCK) > -8
    assert agent.cost([0.5, 0.5, 0, 0]) < agent.cost([-0.5, 0, 0, 0])


def make_maze_task():
    layout = [".....", ".##..", ".....", "..#..", "G.#.."]
    policy = dp.value_iteration(mdp.MDP.from_env(envs.GridWorld(layout))).policy.argmax(axis=1)
    return lambda: gym.wrappers.TimeLimit(envs.GridWorld(layout), 40), policy.__getitem__


def make_balancing_task():
    make_env = partial(gym.make, "CartPole-v1", max_episode_steps=100)
    return make_env, lambda observation: int(observation @ [0.1, 0.3, 4, 1.5] > 0)


@pytest.mark.parametrize(
    "make_task", [lambda: (Navigation, Navigation.expert), make_maze_task, make_balancing_task]
)
def test_guided_cost_learning_infers_whether_to_terminate(make_task):
    make_env, expert = make_task()
    demonstrations = [
        [step.observation for step in rlbook.play(expert, make_env, seed=seed)]
        for seed in range(30)
    ]
    agent = frontier.GuidedCostLearning(make_env, demonstrations=demonstrations, seed=SEED)
    agent.learn(12_000)
    expected = get_mean_return(expert, make_env)
    assert get_mean_return(agent) > expected - 0.2 * abs(expected)


def test_mbmf_starts_ppo_from_a_good_policy():
    stages = frontier.mbmf(PUCK, seed=SEED)
    assert stages.policy.steps == 1000
    assert get_mean_return(stages.policy) > -8 > -15 > get_mean_return(pg.PPO(PUCK, seed=SEED))


def test_value_expansion():
    assert_solves(partial(frontier.MVE, warmup=200), PUCK, -6, steps=4000)


def test_world_model_controller_beats_random_policy_in_real_environment():
    model = frontier.WorldModel(envs.Catch(5), seed=SEED)
    assert model.evaluate(200, seed=0).mean < -0.4
    model.learn(episodes=600, updates=800, generations=50)
    assert model.evaluate(200, seed=0).mean > 0.6


def test_world_model_reaches_a_target_that_moves_between_episodes():
    model = frontier.WorldModel(PixelTarget, seed=SEED)
    model.learn(episodes=1000, updates=1000, generations=40)
    assert model.evaluate(100, seed=0).mean > 0.85  # Random actions reach it in a quarter.


def test_i2a():
    pushes = np.float32([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])

    def make_puck():
        return gym.wrappers.TransformAction(
            gym.make(PUCK), pushes.__getitem__, gym.spaces.Discrete(5)
        )

    model = frontier.learn_model(make_puck, episodes=30, updates=400, seed=SEED)
    model = pickle.loads(pickle.dumps(model))  # As `compare` sends it to another process.
    assert_solves(partial(frontier.I2A, model=model), make_puck, -8, steps=12_000)


def test_i2a_learns_faster_with_an_accurate_model_than_with_an_uninformative_one():
    conveyor, rng = "rlbook/Conveyor-v0", np.random.default_rng(0)
    accurate = frontier.learn_model(conveyor, hidden=(128, 128), seed=SEED)

    def predict_for_random_actions(states, actions):
        return accurate(states, rng.permuted(actions, axis=1))

    def train_and_evaluate(model):
        (agent := frontier.I2A(conveyor, model=model, depth=2, seed=SEED)).learn(8000)
        return get_mean_return(agent)

    assert train_and_evaluate(accurate) > train_and_evaluate(predict_for_random_actions) + 4


def test_fine_tuning_keeps_the_policy_and_drops_the_history(tmp_path):
    (source := pg.PPO(PUCK, seed=SEED)).learn(8000)
    source.save(tmp_path / "source")
    heavy = partial(gym.make, PUCK, mass=1.5)
    tuned = frontier.fine_tune(tmp_path / "source", heavy, lr=1e-4)
    assert (tuned.steps, tuned.lr) == (0, 1e-4)
    assert get_mean_return(tuned) == get_mean_return(source, heavy) > -10
    with pytest.raises(ValueError, match="space"):
        frontier.fine_tune(source, "Pendulum-v1")


def test_task_conditioned_policy_beats_randomized_policy_on_goals():
    def train_and_evaluate(wrapper):
        (agent := pg.PPO(lambda: wrapper(PUCK, {"goal_x": (-1.5, 1.5)}), seed=SEED)).learn(16_000)
        return get_mean_return(agent, episodes=50)

    assert train_and_evaluate(frontier.TaskConditioned) > -9
    assert train_and_evaluate(frontier.Randomized) < -12


def test_linear_student_solves_cartpole_by_distillation():
    def teacher(observation):
        lean = observation @ [0.1, 0.3, 4, 1.5]
        return [-5 * lean, 5 * lean]

    student = partial(frontier.Distillation, expert=teacher, hidden=(), lr=0.05)
    assert_solves(student, "CartPole-v1", 475, steps=5000)


def test_meta_learner_reaches_lower_regret_than_ucb():
    learner = frontier.MetaLearner(seed=SEED)
    probabilities = np.random.default_rng(0).random((1000, 2))

    def measure_regret(player):
        return frontier.play_bandits(player, probabilities, 20, seed=0).regrets.sum(axis=0).mean()

    assert measure_regret(learner) > 3
    learner.learn(120)
    assert measure_regret(learner) < measure_regret(planning.UCB)
