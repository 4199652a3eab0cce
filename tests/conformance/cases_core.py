from tests.conformance.case import Case
from tests.core.own_agent import MyQLearning

CASES = [Case(MyQLearning, {"alpha": 0.3})]
