import os
import pickle
import stat
import subprocess
import sys
import tracemalloc
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import rlbook
from rlbook.core import checkpoint
from rlbook.core.files import write_atomically
from rlbook.core.lazy_array import LazyArray
from rlbook.core.memory import read_cgroup_limits
from tests.conformance import tiny
from tests.core.own_agent import MyQLearning


@pytest.fixture
def path(tmp_path):
    agent = MyQLearning("FrozenLake-v1", seed=0)
    agent.learn(50)
    agent.save(path := tmp_path / "new directory" / "agent.safetensors")
    return path


def test_contents_survive_round_trip(path):
    contents = {
        "keys": {1: "a", (2, 3): None, "$array": "0"},
        "nested": [(1, [2.5, True]), float("inf"), 2**100, rlbook.Schedule.linear(1.0, 0.0, 9)],
        "arrays": [np.arange(6).reshape(2, 3).T, np.array(1.5, "f4"), np.zeros((0, 2), bool)],
    }
    checkpoint.write(path, "name", contents)
    assert repr(checkpoint.read(path)) == repr(contents)


@pytest.mark.parametrize("value", [{1, 2}, print, np.array([None])])
def test_unsavable_value_raises_and_preserves_checkpoint(path, value):
    with pytest.raises(TypeError, match="holds numbers, text and arrays"):
        checkpoint.write(path, "name", {"state": value})
    assert MyQLearning.load(path).steps == 50


def test_save_preserves_checkpoint_and_removes_temp_file_on_oserror(path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        MyQLearning("FrozenLake-v1").save(path)
    assert MyQLearning.load(path).steps == 50
    assert list(path.parent.iterdir()) == [path]


def test_the_file_has_ordinary_permissions(path):
    (plain := path.with_name("plain")).touch()
    assert stat.S_IMODE(path.stat().st_mode) == stat.S_IMODE(plain.stat().st_mode)


def test_corruption_at_any_offset_raises(path):
    data, rng = path.read_bytes(), np.random.default_rng(0)
    for at in rng.integers(len(data), size=60):
        flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        for damaged in (flipped, data[:at]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"damaged|format"):
                checkpoint.read(path)


def test_other_file_formats_raise(path, monkeypatch):
    with pytest.raises(IsADirectoryError, match="directory"):
        rlbook.load(path.parent)
    with pytest.raises(FileNotFoundError):
        rlbook.load(path.with_name("missing"))
    with pytest.raises(ValueError, match=r"MyQLearning\.load\(path\)"):
        rlbook.load(path)
    with monkeypatch.context() as later:
        later.setattr(checkpoint, "FORMAT_VERSION", checkpoint.FORMAT_VERSION + 1)
        checkpoint.write(path, "name", {})
    with pytest.raises(ValueError, match="Upgrade rlbook"):
        rlbook.load(path)
    save_file({"weights": np.zeros(2)}, path)
    with pytest.raises(ValueError, match="not an rlbook checkpoint"):
        rlbook.load(path)


def test_a_file_cannot_name_something_to_import(path):
    contents = checkpoint.read(path)
    contents["env"]["id"] = "colorsys:FrozenLake-v1"
    checkpoint.write(path, "custom.MyQLearning", contents)
    sys.modules.pop("colorsys", None)
    with pytest.raises(ValueError, match="not registered"):
        MyQLearning.load(path)
    checkpoint.write(path, "colorsys.Agent", contents)
    with pytest.raises(ValueError, match="not one of rlbook's agents"):
        rlbook.load(path)
    assert "colorsys" not in sys.modules


def test_the_environment_is_rebuilt_with_its_options(path):
    MyQLearning(gym.make("FrozenLake-v1", map_name="8x8", max_episode_steps=7)).save(path)
    spec = MyQLearning.load(path).env.spec
    assert (spec.kwargs["map_name"], spec.max_episode_steps) == ("8x8", 7)
    with pytest.raises(ValueError, match=r"trained on the space Discrete\(64\)"):
        MyQLearning.load(path, "FrozenLake-v1")


@pytest.mark.parametrize(
    "make_env", [tiny.Walk, lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs)]
)
def test_a_wrapped_or_unregistered_environment_must_be_passed(path, make_env):
    MyQLearning(make_env).save(path)
    with pytest.raises(ValueError, match="Pass it as env="):
        MyQLearning.load(path)
    assert MyQLearning.load(path, make_env).steps == 0


def test_load_requires_hyperparameters_that_are_code(path):
    class Hooked(MyQLearning):
        hooks: tuple[Callable, ...] = ()

    Hooked("FrozenLake-v1", hooks=(abs,)).save(path)
    with pytest.raises(ValueError, match="pass hooks= again"):
        Hooked.load(path)
    assert Hooked.load(path, hooks=(abs,)).hooks == (abs,)


def test_load_with_new_seed_changes_the_run(path):
    def future(**changes):
        return MyQLearning.load(path, **changes).learn(200).lengths.tolist()

    assert future() == future(seed=0) != future(seed=1) == future(seed=1)


def test_save_every(path):
    MyQLearning("FrozenLake-v1").learn(250, callback=rlbook.SaveEvery(100, path))
    assert MyQLearning.load(path).steps == 200


def test_save_raises_oserror_when_a_write_fails(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            checkpoint.write(path, "name", {"array": np.zeros(2**20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert MyQLearning.load(path).steps == 50
    assert list(path.parent.iterdir()) == [path]


def test_save_to_symlink_updates_target_and_keeps_its_permissions(path, tmp_path):
    (link := tmp_path / "latest.safetensors").symlink_to(path)
    path.chmod(0o600)
    MyQLearning("FrozenLake-v1").save(link)
    assert link.is_symlink()
    assert (MyQLearning.load(path).steps, stat.S_IMODE(path.stat().st_mode)) == (0, 0o600)


def test_save_removes_temp_directories_of_killed_writers_only(path):
    script = (
        "import os, pathlib, sys; from rlbook.core.files import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    with write_atomically(concurrent := path.with_name("concurrent")) as temporary_path:
        subprocess.run([sys.executable, "-c", script, path.with_name("killed")], check=True)
        (foreign := path.with_name(".download.partial")).mkdir()
        (foreign / "data").touch()
        assert len(list(path.parent.iterdir())) == 4
        MyQLearning("FrozenLake-v1").save(path)
        temporary_path.write_text("complete")
    assert set(path.parent.iterdir()) == {path, concurrent, foreign}


def test_lazy_array_is_an_ordinary_tensor_with_exact_slices(path):
    rows = np.arange(30, dtype=np.uint8).reshape(10, 3)
    contents = {
        "rows": LazyArray.from_chunks(np.split(rows, [0, 3, 3, 7])),
        "bytes": LazyArray.from_chunks([b"ab", b"", b"cde"]),
        "empty": LazyArray.from_chunks([]),
    }
    checkpoint.write(path, "name", contents)
    np.testing.assert_array_equal(load_file(path)["0"], rows)
    saved = checkpoint.read(path)
    checkpoint.write(path, "name", {})  # The open file outlives its replacement.
    for source in (contents, saved, pickle.loads(pickle.dumps(saved))):
        assert (source["bytes"][1:4].tobytes(), len(source["empty"])) == (b"bcd", 0)
        for start, stop in np.ndindex(12, 12):
            np.testing.assert_array_equal(source["rows"][start:stop], rows[start:stop])
    with pytest.raises(ValueError, match="requires"):
        LazyArray.from_chunks([rows, rows.astype(float)])[:]


def test_save_and_load_hold_no_second_copy(path):
    class WithLargeTable(MyQLearning):
        table = np.ones((8000, 8000), np.uint8)

        def _arrays(self):
            return {"table": self.table}

    agent = WithLargeTable("FrozenLake-v1")
    tracemalloc.start()
    try:
        agent.save(path)
        agent.table[:] = 0
        WithLargeTable.load(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert agent.table.min() == 1
    assert peak_bytes < agent.table.nbytes / 4


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "500\n"}, [500]),
        ("0::/job/step", {"job/step/memory.max": "max\n", "job/memory.max": "700\n"}, [700]),
        ("3:cpu:/\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "900\n"}, [900]),
        ("", {}, []),
    ],
)
def test_cgroup_memory_limits_are_read(membership, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_cgroup_limits(tmp_path) == expected
