from rlbook import mc_td
from tests.conformance.case import Case

CASES = [
    Case(mc_td.MonteCarloControl),
    Case(mc_td.OffPolicyMonteCarlo),
    Case(mc_td.Sarsa),
    Case(mc_td.ExpectedSarsa),
    Case(mc_td.QLearning),
    Case(
        mc_td.QLearning,
        {"bins": 3},
        observations="bounded",
        variant="bins",
        exempt={"spaces": "Bins take an integer Box, but no other finite space."},
    ),
    Case(mc_td.QLearning, {"compiled": False}, variant="python"),
    Case(mc_td.ReplayQLearning, {"buffer_size": 20, "batch_size": 4}),
    Case(mc_td.DoubleQLearning),
    Case(mc_td.NStepSarsa, {"n_step": 3}),
    Case(mc_td.SarsaLambda),
]
