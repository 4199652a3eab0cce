"""`learn`: limits, callbacks, Ctrl-C and the progress bar."""

import io
import signal
import sys

import gymnasium as gym
import pytest

import rlbook
from rlbook.core import progress
from tests.conformance import tiny
from tests.conformance.runs import FaultInjector, assert_same, get_agent_state
from tests.core.own_agent import MyQLearning


@pytest.fixture
def agent():
    return MyQLearning(tiny.Walk, seed=0)


def test_learn_stops_at_the_first_limit(agent):
    assert len(agent.learn(1000, episodes=3)) == 3
    steps = agent.steps
    assert agent.learn(7, episodes=1000).total_steps == steps + 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "steps= or episodes="),
        ({"steps": 0}, "steps must be"),
        ({"episodes": 2.5}, "episodes must be"),
        ({"steps": 5, "callback": [print, "save"]}, "callback must be"),
        ({"steps": 5, "stop_at_return": float("nan")}, "stop_at_return must be"),
    ],
)
def test_invalid_arguments_raise_before_any_step(agent, arguments, message):
    with pytest.raises(ValueError, match=message):
        agent.learn(**arguments)
    assert agent.steps == 0


def test_callbacks_run_at_their_intervals_and_do_not_change_the_run(agent):
    episodes, steps = [], []
    callbacks = [
        lambda a: episodes.append(a.episodes),
        rlbook.Every(70, lambda a: steps.append(a.steps)),
        rlbook.Evaluate(100, episodes=2),
    ]
    agent.learn(100, callback=callbacks)
    history = agent.learn(150, callback=callbacks)
    assert episodes == list(range(1, agent.episodes + 1))
    assert steps == [70, 140, 210]
    assert list(history.metrics["evaluation"].steps) == [100, 200]
    (plain := MyQLearning(tiny.Walk, seed=0)).learn(250)
    assert_same(get_agent_state(agent), get_agent_state(plain))


def test_callback_stops_training_only_by_returning_true(agent):
    assert len(agent.learn(episodes=3, callback=lambda a: a.steps)) == 3
    assert len(agent.learn(episodes=99, callback=lambda a: a.episodes == 5)) == 5


def test_stop_at_return():
    agent = MyQLearning(tiny.Choice, seed=0, epsilon=rlbook.Schedule.linear(1, 0, 100))
    returns = agent.learn(5000, stop_at_return=0.9).returns
    assert returns[-20:].mean() >= 0.9 > returns[-21:-1].mean()
    assert agent.learn(5000, callback=rlbook.Evaluate(1000, stop_at=1)).total_steps == 1000


def test_first_ctrl_c_preserves_state(agent):
    injector = FaultInjector(tiny.Walk)

    def send_interrupt(*result):
        injector.fault = None
        signal.raise_signal(signal.SIGINT)
        return result

    stopped, injector.fault = MyQLearning(injector, seed=0), send_interrupt
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # Off in background jobs.
    try:
        with pytest.raises(KeyboardInterrupt):
            stopped.learn(500)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    stopped.learn(500 - stopped.steps)
    agent.learn(500)
    assert_same(get_agent_state(stopped), get_agent_state(agent))


def test_externally_stepped_episode_is_discarded():
    env = gym.wrappers.TimeLimit(tiny.Endless(), 10)
    agent = MyQLearning(env, seed=0)
    agent.learn(4)
    env.reset()
    assert list(agent.learn(episodes=1).lengths) == [10]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_explicit_progress_bar_is_kept(agent, capsys):
    agent.learn(250, progress=True)
    last_line = capsys.readouterr().err.rpartition("\r")[2]
    assert "250/250" in last_line and "return" in last_line and last_line.endswith("\n")


def test_default_progress_bar_needs_a_terminal_and_a_delay_and_is_erased(
    agent, capsys, monkeypatch
):
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    agent.learn(250)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    agent.learn(250, progress=False)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 1e9)
    agent.learn(250)
    assert screen.getvalue() == ""
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    agent.learn(250)
    _, drawn, *_, wiped, _ = screen.getvalue().split("\r")
    assert "100/250" in drawn and wiped.isspace()


def test_a_notebook_gets_one_output_that_is_replaced_in_place(agent, monkeypatch):
    ipython_display, outputs = pytest.importorskip("IPython.display"), []

    class Handle:
        def __init__(self, output, **_):
            outputs.append(output)

        def update(self, output, **_):
            outputs[-1] = output

    monkeypatch.setattr(ipython_display, "display", Handle)
    monkeypatch.setattr(sys, "stdout", type("Out", (io.StringIO,), {"__module__": "ipykernel"})())
    agent.learn(episodes=30, progress=True)
    assert len(outputs) == 1 and "30/30" in outputs[0]["text/plain"]
