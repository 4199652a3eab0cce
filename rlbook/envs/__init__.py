"""The book's environments, registered with Gymnasium as `rlbook/<Name>-v0`."""

from rlbook.envs.arcade import Atari, atari
from rlbook.envs.bandits import Bandit, BernoulliBandit, ContextualBandit, GaussianBandit
from rlbook.envs.bit_flip import BitFlip
from rlbook.envs.catch import Catch
from rlbook.envs.conveyor import Conveyor
from rlbook.envs.grid import GridWorld
from rlbook.envs.hill import CarOnTheHill
from rlbook.envs.lane import Lane
from rlbook.envs.linear_examples import Baird, LongWalk
from rlbook.envs.maximization_bias import MaximizationBias
from rlbook.envs.mazes import BlockingMaze, ChangingMaze, DynaMaze, ShortcutMaze
from rlbook.envs.puck import Puck
from rlbook.envs.table import NotATable, TableEnv, TransitionTable, read_table

__all__ = [
    "Atari",
    "Baird",
    "Bandit",
    "BernoulliBandit",
    "BitFlip",
    "BlockingMaze",
    "CarOnTheHill",
    "Catch",
    "ChangingMaze",
    "ContextualBandit",
    "Conveyor",
    "DynaMaze",
    "GaussianBandit",
    "GridWorld",
    "Lane",
    "LongWalk",
    "MaximizationBias",
    "NotATable",
    "Puck",
    "ShortcutMaze",
    "TableEnv",
    "TransitionTable",
    "atari",
    "read_table",
]
