"""A GPU learns what a CPU does. Without one, a CPU emulates the GPU's back end."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import rlbook
from rlbook import dqn
from tests.conformance.runs import applies_to, assert_same, copy_weights, train_agent

TOLERANCE = 1e-3


@applies_to(lambda case: case.is_deep and not case.backend)
@pytest.mark.filterwarnings("error:A compiled update differs")
def test_gpu_agrees(case, gpu, tmp_path):
    """The same run from one seed, and a checkpoint that opens whole on the other device."""
    on_cpu, on_gpu = (train_agent(case, device=device) for device in ("cpu", gpu))
    assert_same(copy_weights(on_gpu), copy_weights(on_cpu), TOLERANCE)
    for executor in on_gpu.framework._executors if hasattr(on_gpu, "framework") else ():
        assert all(cached.program for cached in executor._programs.values())
    for agent, device in [(on_cpu, gpu), (on_gpu, "cpu")]:
        agent.save(path := tmp_path / "agent.safetensors")
        moved = case.load(path, device=device)
        assert_same(copy_weights(moved), copy_weights(agent))
        moved.learn(case.steps)
        assert moved.updates > agent.updates


def list_tensorflow_devices(path):
    """A second logical CPU emulates the GPU: XLA rejects a variable that is on the first."""
    import keras
    import tensorflow as tf

    from rlbook.nn.tensorflow_backend import TensorFlowBackend

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

    def initialize(self, device, original=TensorFlowBackend.__init__):
        original(self, device)
        self.device = "/CPU:1"

    TensorFlowBackend.__init__ = initialize
    layers = keras.Input((4,)), keras.layers.BatchNormalization(), keras.layers.Dense(2)
    devices = set()
    for agent_class, env, options in [
        (dqn.DQN, "CartPole-v1", {"network": keras.Sequential(list(layers))}),
        (dqn.DQN, "rlbook/Catch-v0", {}),
        (dqn.Rainbow, "CartPole-v1", {}),  # Last, since only a compiled update rejects a mismatch.
    ]:
        agent_class(
            env, backend="tensorflow", warmup=8, train_every=8, hidden=(8,), **options
        ).save(path)
        (agent := rlbook.load(path, **options)).learn(24, progress=False)
        assert agent.updates == 3
        devices |= {w.value.device for n in (agent.online, agent.target) for w in n.module.weights}
    agent.framework.device = "/CPU:0"
    with pytest.raises(tf.errors.InvalidArgumentError, match="located in device"):
        agent.learn(8, progress=False)
    return devices


def test_tensorflow_keeps_everything_on_its_device(tmp_path):
    pytest.importorskip("tensorflow")
    # Devices can be divided only before TensorFlow first runs.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        (device,) = pool.submit(list_tensorflow_devices, tmp_path / "agent").result()
    assert device.endswith("CPU:1")
