from rlbook import approx
from tests.conformance.case import Case

RANGED = "finite bounded mixed"
ONLINE = {"epsilon": 0.2, "alpha": 0.2}
HASHED = {"features": approx.TileCoding(tilings=4, table_size=64)}
BATCH = {"train_every": 16, "refit_iterations": 3, "epsilon": 0.5}

CASES = [
    Case(approx.LinearSarsa, {"epsilon": 0.2}, RANGED),
    Case(approx.LinearSarsaLambda, ONLINE, RANGED),
    Case(
        approx.LinearSarsaLambda, ONLINE | HASHED, "bounded finite mixed ?image", variant="hashed"
    ),
    Case(approx.GradientQ, ONLINE, RANGED),
    Case(approx.LSPI, BATCH, RANGED, learn_steps=200),
    Case(
        approx.FittedQIteration,
        BATCH | {"trees": 1, "refit_iterations": 1},
        "finite bounded unbounded mixed image",
        learn_steps=150,
    ),
]
