"""Readable, fast reinforcement learning, one module for each chapter of the book."""

import importlib
from types import ModuleType

from rlbook import envs
from rlbook.core.agent import Agent
from rlbook.core.callbacks import Evaluate, Every, EverySeconds, SaveBest, SaveEvery
from rlbook.core.datasets import fill_replay_buffer, record_dataset
from rlbook.core.evaluation import Evaluation, evaluate, play
from rlbook.core.history import History
from rlbook.core.schedules import Schedule
from rlbook.core.tensorboard import TensorBoard
from rlbook.experiments.claims import check_claim
from rlbook.experiments.comparison import Comparison, compare
from rlbook.experiments.diagnosis import Diagnosis, diagnose
from rlbook.experiments.export import export_onnx
from rlbook.experiments.registry import CHAPTERS, load
from rlbook.experiments.tuning import Tuning, tune
from rlbook.experiments.weights_and_biases import WeightsAndBiases

__all__ = [
    "Agent",
    "Comparison",
    "Diagnosis",
    "Evaluate",
    "Evaluation",
    "Every",
    "EverySeconds",
    "History",
    "SaveBest",
    "SaveEvery",
    "Schedule",
    "TensorBoard",
    "Tuning",
    "WeightsAndBiases",
    "check_claim",
    "compare",
    "diagnose",
    "envs",
    "evaluate",
    "export_onnx",
    "fill_replay_buffer",
    "load",
    "play",
    "record_dataset",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    # Chapters and plots load on first use, which keeps `import rlbook` quick.
    if name in (*CHAPTERS, "exercises", "nn", "viz"):
        return importlib.import_module(f"rlbook.{name}")
    raise AttributeError(f"module 'rlbook' has no attribute {name!r}")
