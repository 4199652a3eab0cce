"""An answer to every exercise, written without the library's own functions.

A training exercise `name` also has a typical incorrect solution, `name_incorrectly`.
"""

import numpy as np

from rlbook import planning


def discounted_return(rewards, gamma):
    return sum(gamma**t * reward for t, reward in enumerate(rewards))


def next_distribution(d, p):
    return d @ p


def chain_values(p, r, gamma):
    return np.linalg.solve(np.eye(len(p)) - gamma * p, r)


def q_from_v(p, r, v, gamma):
    """p: (states, actions, states). r: (states, actions). v: (states,)."""
    return r + gamma * p @ v


def expectation_backup(p, r, pi, v, gamma):
    return (pi * (r + gamma * p @ v)).sum(axis=1)


def optimality_backup(p, r, v, gamma):
    return (r + gamma * p @ v).max(axis=1)


def greedy_policy(q):
    best = np.isclose(q, q.max(axis=1, keepdims=True))
    return best / best.sum(axis=1, keepdims=True)


def value_iteration(p, r, gamma):
    v = np.zeros(len(p))
    while True:
        new = (r + gamma * p @ v).max(axis=1)
        if np.max(abs(new - v)) < 1e-9:
            return new
        v = new


def episode_returns(rewards, gamma):
    returns, following = [], 0
    for reward in rewards[::-1]:
        following = reward + gamma * following
        returns.insert(0, following)
    return returns


def epsilon_greedy(q, epsilon):
    best = q == q.max()
    return epsilon / len(q) + (1 - epsilon) * best / best.sum()


def expected_q(q, epsilon):
    return (1 - epsilon) * q.max() + epsilon * q.mean()


def q_learning_update(q, s, a, r, next_s, terminated, truncated):
    """The new Q(s, a), with α = 0.5 and γ = 0.9."""
    done = terminated
    target = r if done else r + 0.9 * q[next_s].max()
    return q[s, a] + 0.5 * (target - q[s, a])


def fourier_features(s, order):
    return np.cos(np.pi * np.arange(order + 1) * s)


def td_update(w, x, r, next_x, alpha, gamma):
    return w + alpha * (r + gamma * w @ next_x - w @ x) * x


def lstd_weights(x, rewards, gamma):
    return np.linalg.solve(x[:-1].T @ (x[:-1] - gamma * x[1:]), x[:-1].T @ rewards)


def td_lambda_weights(x, rewards, alpha, gamma, lam):
    """The weights after one episode, from zero. x: (steps + 1, features)."""
    w, z = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for t, reward in enumerate(rewards):
        z = gamma * lam * z + x[t]
        w = w + alpha * (reward + gamma * w @ x[t + 1] - w @ x[t]) * z
    return w


def list_gambler_transitions(goal, win_probability):
    return [
        (capital, stake, next_capital, probability, float(next_capital == goal))
        for capital in range(1, goal)
        for stake in range(1, min(capital, goal - capital) + 1)
        for next_capital, probability in (
            (capital + stake, win_probability),
            (capital - stake, 1 - win_probability),
        )
    ]


def list_gambler_transitions_incorrectly(goal, win_probability):
    return list_gambler_transitions(goal, 1 - win_probability)


def plan_finite_horizon(p, r, horizon):
    v, actions = np.zeros(len(p)), np.zeros((horizon, len(p)), int)
    for t in reversed(range(horizon)):
        q = r + p @ v
        v, actions[t] = q.max(axis=1), q.argmax(axis=1)
    return actions


def plan_finite_horizon_incorrectly(p, r, horizon):
    """A stationary policy: the first step's actions at every step."""
    return np.tile(plan_finite_horizon(p, r, horizon)[0], (horizon, 1))


def shape_reward(reward, distance, next_distance, gamma):
    return reward + distance - gamma * next_distance


def shape_reward_incorrectly(reward, distance, next_distance, gamma):
    return reward - next_distance


def compute_cartpole_features(observation):
    """Every monomial of degree at most 2."""
    x = np.append(1.0, observation)
    return np.outer(x, x)[np.triu_indices(5)]


def compute_cartpole_features_incorrectly(observation):
    return np.append(1.0, observation)


def q_target(reward, discount, next_q):
    return reward + discount * next_q.max(axis=1)


def double_q_target(reward, discount, next_q, next_q_target):
    return reward + discount * next_q_target[np.arange(len(reward)), next_q.argmax(axis=1)]


def dueling_q(value, advantage):
    return value + advantage - advantage.mean(axis=1, keepdims=True)


def td_loss(q, action, target):
    """The mean squared TD error. q: (batch, actions). action, target: (batch,)."""
    taken = np.take_along_axis(q, action[:, None], axis=1)[:, 0]
    return np.mean((taken - target) ** 2)


def reward_to_go(reward, last, gamma):
    returns = reward.copy()
    for t in reversed(range(len(reward) - 1)):
        returns[t] += 0 if last[t] else gamma * returns[t + 1]
    return returns


def softmax_score(probabilities, action):
    return np.eye(probabilities.shape[1])[action] - probabilities


def clipped_loss(log_prob, old_log_prob, advantage, clip):
    ratio = np.exp(log_prob - old_log_prob)
    return -np.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage)


def gae(td_error, last, gamma, lam):
    """td_error, last: (steps,). last is True on each episode's final step."""
    advantage, following = np.zeros(len(td_error)), 0.0
    for t in reversed(range(len(td_error))):
        following = td_error[t] + gamma * lam * following * (not last[t])
        advantage[t] = following
    return advantage


def clipped_double_q_target(reward, discount, next_q):
    return reward + discount * next_q.min(axis=0)


def smoothed_action(action, noise, std, limit):
    return (action + (std * noise).clip(-limit, limit)).clip(-1, 1)


def soft_value(q, log_prob, temperature):
    return q.min(axis=0) - temperature * log_prob


def squashed_log_prob(mean, log_std, noise):
    """log π of the action tanh(mean + std · noise). All are (batch, actions)."""
    log_density = -0.5 * noise**2 - log_std - 0.5 * np.log(2 * np.pi)
    log_density -= np.log(1 - np.tanh(mean + np.exp(log_std) * noise) ** 2)
    return log_density.sum(axis=1)


def select_cvar_actions(quantiles, risk_level):
    count = round(risk_level * quantiles.shape[-1])
    return np.sort(quantiles)[:, :, :count].mean(axis=-1).argmax(axis=1)


def select_cvar_actions_incorrectly(quantiles, risk_level):
    """Compares the single quantile at `risk_level`, which ignores the outcomes below it."""
    return np.quantile(quantiles, risk_level, axis=-1).argmax(axis=1)


def kl_penalty_loss(log_p, old_log_p, action, advantage, beta):
    ratio = (log_p - old_log_p).gather(1, action[:, None])[:, 0].exp()
    return beta * (old_log_p.exp() * (old_log_p - log_p)).sum(dim=1) - ratio * advantage


def kl_penalty_loss_incorrectly(log_p, old_log_p, action, advantage, beta):
    """Subtracts the penalty, as the objective does."""
    return kl_penalty_loss(log_p, old_log_p, action, advantage, -beta)


def advance_noise(noise, normal, correlation, std):
    return correlation * noise + std * np.sqrt(1 - correlation**2) * normal


def advance_noise_incorrectly(noise, normal, correlation, std):
    """An exponential moving average, whose standard deviation is far below `std`."""
    return correlation * noise + (1 - correlation) * std * normal


def count_model(states, next_states, n):
    counts = np.zeros((n, n))
    np.add.at(counts, (states, next_states), 1)
    return counts / counts.sum(axis=1, keepdims=True)


def ucb_scores(means, pulls, exploration):
    return means + exploration * np.sqrt(np.log(pulls.sum()) / pulls)


def puct(value, visits, parent_visits, prior, exploration):
    return value + exploration * prior * parent_visits**0.5 / (1 + visits)


GAME = planning.TicTacToe()


def position_value(state):
    """What the player to move gets if both play perfectly: 1, 0 or −1."""
    values = []
    for action in range(9):
        if GAME.is_legal(state, action):
            after, reward, over = GAME.step(state, action, None)
            values.append(reward if over else -position_value(after))
    return max(values)


def combine_plans(plans, returns):
    weights = np.exp((returns - returns.max()) / 0.3)
    return np.einsum("hca,c->ha", plans, weights / weights.sum())


def combine_plans_incorrectly(plans, returns):
    return np.einsum("hca,c->ha", plans, returns / returns.sum())


def fit_elite(candidates, fitness, elite):
    best = candidates[np.argsort(fitness)[-round(elite * len(fitness)) :]]
    return best.mean(axis=0), best.var(axis=0)


def antithetic_gradient(noise, plus, minus, sigma):
    return (plus - minus) @ noise / (2 * sigma * len(noise))


def improved_q(psi, weights):
    return np.einsum("paf,f->pa", psi, weights).max(axis=0)


def compute_expanded_target(rewards, final_value, gamma):
    for reward in reversed(rewards):
        final_value = reward + gamma * final_value
    return final_value


def compute_search_step(noise, plus, minus):
    best = np.argsort(-np.maximum(plus, minus))[: len(noise) // 2]
    scale = np.std([plus[best], minus[best]]) + 1e-8
    return (plus - minus)[best] @ noise[best] / (len(best) * scale)


def compute_search_step_incorrectly(noise, plus, minus):
    return (plus + minus) @ noise / (len(noise) * np.std([plus, minus]))
