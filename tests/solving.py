"""The convergence tests that the deep agents share."""

import rlbook

SEED = 400  # No default was tuned on it or the next two. benchmarks/reliability.py uses ten others.


def assert_solves(make_agent, env, target, steps):
    """Assert that the final greedy policy's mean return reaches `target` on 2 of 3 seeds.

    Each run trains for all of `steps`. The third runs only if the first two disagree.
    """
    untrained = make_agent(env, seed=SEED)
    assert rlbook.evaluate(untrained, episodes=5, seed=1).mean < target
    scores = []
    for seed in range(SEED, SEED + 3):
        (agent := make_agent(env, seed=seed)).learn(steps)
        scores.append(rlbook.evaluate(agent, episodes=20, seed=2).mean)
        success_count = sum(score >= target for score in scores)
        if 2 in (success_count, len(scores) - success_count):
            break
    assert success_count == 2, f"The final scores are {scores}, and the target is {target}."


def reaches_target(make_agent, env, target, max_steps, interval, seed=SEED):
    """Return whether any evaluation reaches `target`. This tests exploration, not stability."""

    def is_solved(agent):
        # A few episodes rule out most failures cheaply.
        is_near = rlbook.evaluate(agent, episodes=3, seed=1).mean >= target - abs(target) / 2
        return is_near and rlbook.evaluate(agent, episodes=20, seed=2).mean >= target

    agent = make_agent(env, seed=seed)
    assert not is_solved(agent)
    while agent.steps < max_steps:
        agent.learn(min(interval, max_steps - agent.steps))
        if is_solved(agent):
            return True
    return False
