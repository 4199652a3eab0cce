"""Tiny environments whose values are known exactly, with observations in any space."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

N_STATES = 3
GAMMA = 0.8

OBSERVATIONS = {
    "finite": ["discrete", "multi_discrete", "multi_binary", "integer_box", "tuple", "dict"],
    "bounded": ["box", "matrix"],
    "unbounded": ["unbounded"],
    "mixed": ["mixed"],
    "image": ["channels_last", "channels_first"],
}
ACTIONS = {
    "discrete": ["discrete"],
    "multi_discrete": ["multi_discrete"],
    "bounded": ["box"],
    "unbounded": ["unbounded"],
}


def _one_hot(state, dtype=np.float64):
    return np.eye(N_STATES, dtype=dtype)[state]


def _image(shape):
    space = spaces.Box(0, 255, shape, np.uint8)
    return space, lambda state: np.full(shape, 100 * state, np.uint8)


def make_observation_form(name):
    """Return a space, and the function from a state 0, 1 or 2 to its observation."""
    discrete = spaces.Discrete(N_STATES, start=-1)
    box = spaces.Box(0, 1, (N_STATES,), np.float64)
    match name:
        case "discrete":
            return discrete, lambda s: s - 1
        case "multi_discrete":
            return spaces.MultiDiscrete([3, 2], start=[4, 0]), lambda s: np.array([4 + s, s % 2])
        case "multi_binary":
            return spaces.MultiBinary(N_STATES), lambda s: _one_hot(s, np.int8)
        case "integer_box":
            return spaces.Box(-1, 1, (2,), np.int32), lambda s: np.array([s - 1, 1], np.int32)
        case "tuple":
            return spaces.Tuple([discrete, spaces.Discrete(2)]), lambda s: (s - 1, s % 2)
        case "dict":
            space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Dict(c=discrete))
            return space, lambda s: {"b": {"c": s - 1}, "a": s % 2}
        case "box":
            return box, _one_hot
        case "matrix":
            space = spaces.Box(-2, 2, (2, 1))
            return space, lambda s: np.array([[s], [-s]], np.float32)
        case "unbounded":
            return spaces.Box(-np.inf, np.inf, (N_STATES,)), lambda s: _one_hot(s, np.float32)
        case "mixed":
            space = spaces.Dict(a=discrete, b=spaces.Dict(c=box))
            return space, lambda s: {"a": s - 1, "b": {"c": _one_hot(s)}}
        case "channels_last":
            return _image((36, 36, 3))
        case "channels_first":
            return _image((3, 36, 36))
        case "color_stack":
            return _image((2, 8, 9, 3))
        case "camera":
            (front, show_front), (stack, show_stack) = _image((9, 8, 3)), _image((2, 3, 6, 6))
            space = spaces.Dict(front=front, other=spaces.Tuple([discrete, stack, box]))
            return space, lambda s: {
                "front": show_front(s),
                "other": (s - 1, show_stack(2 - s), _one_hot(s)),
            }
    raise KeyError(name)


def make_action_space(name):
    return {
        "discrete": lambda: spaces.Discrete(3, start=2),
        "multi_discrete": lambda: spaces.MultiDiscrete([2, 2], start=[1, -1]),
        "box": lambda: spaces.Box(np.float32([2, -3]), np.float32([6, -2])),
        "unbounded": lambda: spaces.Box(-np.inf, np.inf, (2,)),
        "hybrid": lambda: spaces.Dict(a=make_action_space("box"), b=make_action_space("discrete")),
    }[name]()


class Tiny(gym.Env):
    """Three states. A subclass says where episodes `start` and how an action makes a `move`."""

    def __init__(self, observations="discrete", actions="discrete"):
        self.observation_space, self.show = make_observation_form(observations)
        self.action_space = make_action_space(actions)
        self.state = self.time = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.start(), 0
        return self.show(self.state), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.time += 1
        self.state, reward, terminated, truncated = self.move(action)
        return self.show(self.state), reward, terminated, truncated, self.info()

    def start(self):
        return int(self.np_random.integers(N_STATES))

    def info(self):
        return {}

    def push(self, action):
        """The action's first part, from −1 at its lowest to +1 at its highest."""
        if isinstance(space := self.action_space, spaces.Dict):  # The mean of the two parts.
            return ((action["a"][0] - 4) / 2 + action["b"] - 3) / 2
        first = float(np.ravel(action)[0])
        if isinstance(space, spaces.Discrete):
            return first - 3
        if isinstance(space, spaces.MultiDiscrete):
            return 2 * first - 3
        return (first - 4) / 2 if space.is_bounded() else float(np.tanh(first))


class Walk(Tiny):
    """Random transitions, rewards that depend on state and action, termination and truncation."""

    def move(self, action):
        reward = (self.state - 1) * self.push(action) + 0.1
        sample = self.np_random.random()
        return int(sample * 300) % N_STATES, reward, sample < 0.15, self.time >= 5


class Endless(Tiny):
    """No episode ever ends."""

    def move(self, action):
        return (self.state + 1) % N_STATES, 0.0, False, False


class Boundaries(Tiny):
    """Two types of episode, equally likely, on which the actions have no effect.

        0 ──(−1)──▶ 1 ──(+1)──▶ 1, terminated          2 ──(0)──▶ 1, truncated

    Bootstrapping after termination makes V(1) = 5. Stopping at the time limit makes V(2) = 0.
    Reading on into the next episode makes it about −0.13, and discounting by γⁿ makes it 0.8ⁿ.
    """

    values = (-1 + GAMMA, 1.0, GAMMA)

    def start(self):
        return 2 * int(self.np_random.integers(2))

    def move(self, action):
        return 1, (-1.0, 1.0, 0.0)[self.state], self.state == 1, self.state == 2


class Choice(Tiny):
    """One step. The lowest action yields 1 in state 0, and the highest yields 1 in state 2."""

    def start(self):
        return 2 * int(self.np_random.integers(2))

    def move(self, action):
        return 1, (self.state - 1) * self.push(action), True, False


class Masked(Tiny):
    """0 ─▶ 1 ─▶ 2, terminated. An action that the mask forbids is an error.

    The first step yields 1. Only the lowest action is legal in state 1, and yields −1. So
    V(0) = 1 − γ, unless a target looks at the untried actions there.
    """

    values = (1 - GAMMA, -1.0)
    masks = np.array([[0, 1, 1], [1, 0, 0], [0, 0, 0]], np.int8)

    def start(self):
        return 0

    def info(self):
        return {"action_mask": self.masks[self.state]}

    def move(self, action):
        assert self.masks[self.state, action - 2], f"{action} is masked in state {self.state}"
        return self.state + 1, 1.0 - 2 * self.state, self.state == 1, False
