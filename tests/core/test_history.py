import pickle

import numpy as np
import pytest

from rlbook import History


def test_single_and_batched_appends_keep_their_order():
    rng, history, expected = np.random.default_rng(0), History(), []
    for size in rng.choice([0, 1, 3, 1500], 12):
        rows = [(rng.normal(), 2, len(expected) + row) for row in range(size)]
        if rng.random() < 0.5:
            history.add_episodes(rows)
        else:
            for row in rows:
                history.add_episode(*row)
        expected += rows
        assert len(history) == len(expected)
    for copy in (pickle.loads(pickle.dumps(history)), history):
        np.testing.assert_array_equal(np.c_[copy.returns, copy.lengths, copy.steps], expected)


def test_a_snapshot_and_its_source_do_not_affect_each_other():
    history = History()
    history.add_episode(1.0, 5, 5)
    history.log(loss=3)
    snapshot = history.snapshot()
    history.add_episode(2.0, 5, 10)
    history.log(loss=4)
    assert list(history.returns) == [1, 2]
    snapshot.add_episode(9.0, 5, 10)
    assert (list(snapshot.returns), list(history.returns)) == ([1, 9], [1, 2])
    assert list(snapshot.metrics["loss"].values) == [3]
    with pytest.raises(ValueError, match="read-only"):
        history.returns[0] = 0


def test_frame_and_recent_return():
    history = History()
    assert np.isnan(history.recent_return())
    assert history.to_frame().empty
    history.add_episodes([(1, 2, 2), (3, 4, 6), (8, 1, 7)])
    assert history.recent_return(2) == 5.5
    assert history.to_frame().iloc[1].to_dict() == {
        "episode": 2,
        "step": 6,
        "return": 3,
        "length": 4,
    }
