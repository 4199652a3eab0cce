import sys
import time

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from PIL import Image

import rlbook
from rlbook import Schedule, dqn, mc_td
from rlbook.cli import flags, main, run_directory
from rlbook.experiments import registry

LAKE = "train q-learning FrozenLake-v1 --out run"


@pytest.fixture(autouse=True)
def output_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return tmp_path / "run"


@pytest.fixture
def skip_curve(monkeypatch):
    monkeypatch.setattr(run_directory, "save_curve", lambda *_: None)  # The slowest part by far.


def run_command(line, fails=False):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def read_files(output_directory):
    return {
        path.name: path.read_bytes() for path in output_directory.iterdir() if path.name != ".lock"
    }


def test_train_matches_the_library_and_play_records_a_video(output_directory):
    run_command(
        f"{LAKE} --steps 2e3 --seed 3 --epsilon linear:1,0.1,500 --env-option is_slippery=false"
    )
    saved = rlbook.load(output_directory / "agent.safetensors")
    assert saved.env.spec.kwargs["is_slippery"] is False
    direct = type(saved)(saved.spare_env(), seed=3, epsilon=Schedule.linear(1, 0.1, 500))
    expected = direct.learn(2000).to_frame()
    np.testing.assert_array_equal(saved.q, direct.q)
    table = np.genfromtxt(output_directory / "episodes.csv", delimiter=",", skip_header=1)
    np.testing.assert_array_equal(table, expected)
    assert (output_directory / "episodes.csv").read_text().split()[0] == ",".join(expected.columns)
    with Image.open(output_directory / "curve.png") as curve:
        assert np.asarray(curve).std() > 0

    assert "episodes=2" in run_command("play run --episodes 2")
    with Image.open(output_directory / "film.gif") as video:
        assert video.format == "GIF"
    first_video = (output_directory / "film.gif").read_bytes()
    assert "film-2.gif" in run_command("play run --episodes 1 --seed 5 --explore")
    assert (output_directory / "film.gif").read_bytes() == first_video
    assert (output_directory / "film-2.gif").read_bytes().startswith(b"GIF")
    assert "exists already" in run_command("play run --out run/film.gif", fails=True)


def test_a_run_is_resumed_and_never_replaced(output_directory, skip_curve):
    run_command(f"{LAKE} --steps 300 --gamma 0.5 --resume")
    before = read_files(output_directory)
    for line, message in [
        (f"{LAKE} --steps 500", "Add --resume"),
        ("train sarsa FrozenLake-v1 --out run --steps 500 --resume", "a run of mc_td.QLearning"),
        (f"{LAKE} --steps 500 --resume --env-option is_slippery=false", "another environment"),
    ]:
        assert message in run_command(line, fails=True)
    with run_directory.lock_output_directory(output_directory):
        assert "Another run" in run_command(f"{LAKE} --steps 500 --resume", fails=True)
    run_command(f"{LAKE} --steps 300 --resume")
    assert read_files(output_directory)["episodes.csv"] == before["episodes.csv"]
    run_command(f"{LAKE} --steps 500 --resume")
    agent = rlbook.load(output_directory / "agent.safetensors")
    assert (agent.steps, agent.gamma) == (500, 0.5)
    assert read_files(output_directory)["episodes.csv"].startswith(before["episodes.csv"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LAKE, "--steps or --episodes"),
        (f"{LAKE} --steps many", "--steps must be a whole number"),
        (f"{LAKE} --steps 5 --gama 0.9", "Did you mean 'gamma'"),
        (f"{LAKE} --steps 5 --gamma 2", "gamma must be a number from 0 to 1"),
        (f"{LAKE} --steps 5 --gamma 1 2", "Expected a flag"),
        (f"{LAKE} --steps 5 --epsilon linear:1", "not a schedule"),
        (f"{LAKE} --steps 5 --preset nope", "no preset"),
        ("train qlerning Taxi-v4 --out run --steps 5", "Did you mean qlearning"),
        ("train sarsa Taxy-v4 --out run --steps 5", "Did you mean: `Taxi`"),
        ("train sarsa nowhere:Taxi-v4 --out run --steps 5", "nowhere"),
        ("train sarsa Pendulum-v1 --out run --steps 5", "continuous actions"),
        ("play nothing", "nothing"),
    ],
)
def test_invalid_input_prints_a_message_and_saves_no_run(line, message, output_directory):
    assert message in run_command(line, fails=True)
    assert not (output_directory / "agent.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--lr=1e-3 --batch_size 64", {"lr": 0.001, "batch_size": 64}),
        ("--hidden 64,128 --buffer-size 100,000", {"hidden": (64, 128), "buffer_size": 100_000}),
        ("--lr 0,001 --gamma 0,99 --seed 007", {"lr": 0.001, "gamma": 0.99, "seed": 7}),
        ("--lr 2,5e-4 --buffer-size 1.000.000", {"lr": 0.00025, "buffer_size": 1_000_000}),
        ("--double OFF --dueling 1 --noisy=n", {"double": False, "dueling": True, "noisy": False}),
        ("--hidden 256,256 --LR 1.000", {"hidden": (256, 256), "lr": 1.0}),
        ("--hidden 32 --backend TensorFlow", {"hidden": (32,), "backend": "tensorflow"}),
        ("--double --no-dueling --noisy False", {"double": True, "dueling": False, "noisy": False}),
        (
            "--seed none --epsilon exponential:1,.9",
            {"seed": None, "epsilon": Schedule(1, 0, decay=0.9)},
        ),
    ],
)
def test_hyperparameter_flags_are_parsed(arguments, expected):
    assert flags.parse_hyperparameters(arguments.split(), dqn.DQN) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--lr 1,000", "ambiguous"),
        ("--buffer-size 100.000", "ambiguous"),
        ("--batch-size 0,064", "whole number"),
        ("--batch-size 64,0", "whole number"),
        ("--hidden 1,024", "a tuple"),
        ("--double maybe", "True or False"),
        ("--epsilon harmonic:1,1,000", "commas separate"),
        ("--epsilon linear:1,0,1,500", "not a schedule"),
    ],
)
def test_ambiguous_hyperparameter_flag_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        flags.parse_hyperparameters(arguments.split(), dqn.DQN)


@pytest.mark.parametrize(
    ("env_id", "pair", "expected"),
    [
        ("FrozenLake-v1", "is_slippery=off", False),
        ("FrozenLake", "is-slippery = N", False),
        ("FrozenLake-v1", "is_slippery=1", True),
        ("FrozenLake-v1", "map_name=8x8", "8x8"),
        ("FrozenLake-v1", "map_name=none", None),
        ("FrozenLake-v1", "desc=['SF','FG']", ["SF", "FG"]),
        ("FrozenLake-v1", "reward_schedule=1,0,0", (1, 0, 0)),
        ("FrozenLake-v1", "max_episode_steps=1,000", 1000),
        ("Pendulum-v1", "g=9,81", 9.81),
        ("Pendulum-v1", "g=\N{MINUS SIGN}1.6", -1.6),
        ("Pendulum-v1", "unknown=Off", False),
    ],
)
def test_env_option_takes_the_type_of_its_default(env_id, pair, expected):
    (value,) = flags.parse_env_options([pair], env_id).values()
    assert value == expected and type(value) is type(expected)


@pytest.mark.parametrize(
    "pair",
    ["is_slippery=flase", "is_slippery=", "success_rate=half", "max_episode_steps=1.000", "x=0,5"],
)
def test_invalid_or_ambiguous_env_option_raises(pair):
    with pytest.raises(ValueError, match=pair.partition("=")[0]):
        flags.parse_env_options([pair], "FrozenLake-v1")


def test_resume_keeps_saved_settings_over_a_repeated_preset(output_directory, monkeypatch):
    monkeypatch.setattr(mc_td.QLearning, "presets", {"large": {"gamma": 0.5, "alpha": 0.25}})
    run_command(f"{LAKE} --steps 2 --preset large --resume")
    monkeypatch.setattr(mc_td.QLearning, "presets", {"large": {"gamma": 0.9, "epsilon": 0.7}})
    output = run_command(f"{LAKE} --steps 3 --preset large --resume --alpha 0.125")
    agent = rlbook.load(output_directory / "agent.safetensors")
    assert (agent.gamma, agent.epsilon, agent.alpha) == (0.5, mc_td.QLearning.epsilon, 0.125)
    assert agent.steps == 3 and "--preset large is not applied" in output


def test_list_prints_every_agent_under_cp1252():
    for name, _ in registry.iterate_agents():
        result = CliRunner(charset="cp1252").invoke(main, ["list", name], catch_exceptions=False)
        assert "--gamma" in result.output


def test_list_shows_spaces_and_settings():
    rows = {line.split()[0]: line.split()[1:] for line in run_command("list").splitlines()}
    assert rows["mc_td.QLearning"] == ["finite", "discrete"]
    assert "images" in rows["dqn.DQN"]
    assert "--batch-size" in run_command("list dqn")


def test_diagnose_fails_on_a_problem():
    assert "no time limit" in run_command("diagnose CliffWalking-v1", fails=True)


OWN_ENVIRONMENT = """
import gymnasium as gym

class Wide(gym.Env):
    # So many states that writing the checkpoint takes up nearly all of the run.
    observation_space, action_space = gym.spaces.Discrete(100_000), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 1, float(action), True, False, {}

gym.register("Wide-v0", Wide)
"""


def test_run_killed_at_any_time_leaves_a_valid_checkpoint(output_directory, skip_curve):
    """A suspended process leaves the same files as a killed one, so one start tests many kills."""
    (output_directory.parent / "wide.py").write_text(OWN_ENVIRONMENT)
    line = "train q-learning wide:Wide-v0 --out run --no-compiled --save-every 0 --resume --steps"
    path, rng = output_directory / "agent.safetensors", np.random.default_rng(0)

    def read_saved_steps():
        return rlbook.core.checkpoint.read(path)["state"]["history"]["steps"]

    with psutil.Popen([sys.executable, "-m", "rlbook", *line.split(), "1e9"]) as child:
        try:
            while not (output_directory / "episodes.csv").exists():
                assert child.poll() is None
                time.sleep(0.01)
            steps, partial_write_count = [], 0
            while len(set(steps)) < 10 or partial_write_count < 10:
                assert child.poll() is None and len(steps) < 5000
                time.sleep(rng.uniform(0, 0.01))
                child.suspend()
                while child.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                    time.sleep(0.001)
                partial_write_count += any(output_directory.glob(".*.partial"))
                # A resumed run removes `.partial` and nothing else.
                others = {
                    entry.name for entry in output_directory.iterdir() if entry.suffix != ".partial"
                }
                assert others == {".lock", "agent.safetensors", "episodes.csv"}
                steps.append(read_saved_steps())
                assert (output_directory / "episodes.csv").read_text().endswith("\n")
                child.resume()
        finally:
            child.kill()
    assert steps == sorted(steps)

    run_command(f"{line} {(target_steps := read_saved_steps() + 50)}")
    assert read_saved_steps() == target_steps
    assert read_files(output_directory).keys() == {"agent.safetensors", "episodes.csv"}
    assert "no video" in run_command("play run --env wide:Wide-v0")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch.")
def test_sigterm_saves_the_run(output_directory, skip_curve):
    source = OWN_ENVIRONMENT.replace("Wide-v0", "Stop-v0").replace(
        "return 1,", "__import__('signal').raise_signal(15); return 1,"
    )
    (output_directory.parent / "stop.py").write_text(source)
    output = run_command("train sarsa stop:Stop-v0 --out run --no-compiled --steps 1e9", fails=True)
    assert "Add --resume" in output
    assert 0 < rlbook.load(output_directory / "agent.safetensors").steps < 1000
