"""Chapter 2: Markov chains, reward processes and decision processes."""

from rlbook.mdp.chain import MarkovChain, MarkovRewardProcess, discounted_return
from rlbook.mdp.examples import (
    rain_chain,
    rain_rewards,
    random_mdp,
    student_chain,
    student_mdp,
    student_rewards,
    van_mdp,
)
from rlbook.mdp.linear import solve_values
from rlbook.mdp.process import MDP

__all__ = [
    "MDP",
    "MarkovChain",
    "MarkovRewardProcess",
    "discounted_return",
    "rain_chain",
    "rain_rewards",
    "random_mdp",
    "solve_values",
    "student_chain",
    "student_mdp",
    "student_rewards",
    "van_mdp",
]
