import struct

import pytest

import rlbook
from tests.conformance import tiny
from tests.core.own_agent import MyQLearning

event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")


def read_points(directory, tag):
    """Return (step, value) pairs. A record is a length, a checksum, an event and a checksum."""
    data, found = b"".join(file.read_bytes() for file in sorted(directory.glob("*tfevents*"))), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        event, data = event_pb2.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found += [(event.step, v.simple_value) for v in event.summary.value if v.tag == tag]
    return found


def test_every_episode_and_metric_is_on_disk_when_learn_returns(tmp_path):
    agent, board = MyQLearning(tiny.Boundaries, seed=0), rlbook.TensorBoard(tmp_path)
    for _ in range(2):
        history = agent.learn(150, callback=[rlbook.Evaluate(100, episodes=1), board])
    assert read_points(tmp_path, "episode/length") == list(
        zip(history.steps, history.lengths, strict=True)
    )
    assert [step for step, _ in read_points(tmp_path, "evaluation")] == [100, 200, 300]


def test_many_episodes_are_averaged_and_after_step_omits_earlier_ones(tmp_path):
    agent = MyQLearning(tiny.Boundaries)
    agent.history.add_episodes([(step, 1, step) for step in range(1, 1501)])
    rlbook.TensorBoard(tmp_path, after_step=500)(agent)
    assert read_points(tmp_path, "episode/return") == [(s, s - 4.5) for s in range(510, 1501, 10)]


def test_event_files_of_resumed_runs_sort_chronologically(tmp_path):
    agent = MyQLearning(tiny.Boundaries, seed=0)
    for _ in range(8):
        history = agent.learn(20, callback=rlbook.TensorBoard(tmp_path, after_step=agent.steps))
    assert [step for step, _ in read_points(tmp_path, "episode/return")] == list(history.steps)
