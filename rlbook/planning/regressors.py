"""Three regressors for `Dynamics`.

All take inputs (n, features) and targets (n, outputs) of about unit scale. A planner predicts
thousands of times a second, so scikit-learn only fits, and NumPy evaluates the fitted formula.
"""

from typing import Any, Protocol

import numpy as np

from rlbook.core.thread_warnings import ignore_warnings
from rlbook.nn import MLP, Array, Backend, namespace
from rlbook.planning.shapes import require_shape

MAX_FEATURE_COUNT = 64
"""For the process and the mixture, whose fitting time grows steeply with the input size."""


class Regressor(Protocol):
    """The interface that `Dynamics` uses. A failed `fit` must keep the previous fit."""

    def fit(self, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None: ...

    def predict(self, inputs: np.ndarray) -> np.ndarray: ...

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


class _ArrayRegressor:
    """A regressor whose whole state is the arrays in `fitted`."""

    def __init__(self) -> None:
        self.fitted: dict[str, np.ndarray] = {}

    def state(self) -> dict[str, Any]:
        """Return the fitted parameters, for a checkpoint."""
        return self.fitted

    def restore(self, state: dict[str, Any]) -> None:
        """Apply the result of `state`."""
        self.fitted = state


def _fit_without_warnings(estimator: Any, *data: np.ndarray) -> Any:
    from sklearn.exceptions import ConvergenceWarning

    # An approximate optimum suffices, since refits are frequent.
    with ignore_warnings(category=ConvergenceWarning):
        return estimator.fit(*data)


def squared_exponential(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute k(a, b) = exp(−‖a − b‖² / 2) for each pair of rows, shape (len(a), len(b))."""
    exponent = a @ b.T
    exponent -= np.vecdot(a, a)[:, None] / 2
    exponent -= np.vecdot(b, b) / 2
    return np.exp(exponent, out=exponent)


class GaussianProcess(_ArrayRegressor):
    """The posterior mean f(x) = k(x, Z) w, where (K_ZX K_XZ + σ² K_ZZ) w = K_ZX y.

    The inducing points Z are a subset of the inputs X, so the cost is linear in the data. With
    Z = X this is the exact process. The noise σ² and each input's length scale maximize the
    marginal likelihood of the targets at Z.

    Args:
        points: Maximum number of inducing points.
    """

    def __init__(self, points: int = 100) -> None:
        super().__init__()
        self.points = points

    def fit(self, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        """Fit `inputs`, shape (n, features), to `targets`, shape (n, outputs)."""
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import RBF, WhiteKernel

        subset = rng.permutation(len(inputs))[: self.points]
        kernel = RBF(np.ones(inputs.shape[1]), (0.1, 100)) + WhiteKernel(0.01, (1e-4, 10))
        process = _fit_without_warnings(
            GaussianProcessRegressor(kernel), inputs[subset], targets[subset]
        )
        lengths, noise = process.kernel_.k1.length_scale, process.kernel_.k2.noise_level

        scaled = inputs / np.atleast_1d(lengths).astype(float)
        centers = scaled[subset]
        k_xz, k_zz = squared_exponential(scaled, centers), squared_exponential(centers, centers)
        jitter = 1e-8 * np.eye(len(centers))  # Repeated inputs would make the system singular.
        weights = np.linalg.solve(k_xz.T @ k_xz + noise * k_zz + jitter, k_xz.T @ targets)
        self.fitted = {"lengths": np.atleast_1d(lengths), "centres": centers, "weights": weights}

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return predictions, shape (n, outputs), for `inputs`, shape (n, features)."""
        fitted = self.fitted
        kernel = squared_exponential(inputs / fitted["lengths"], fitted["centres"])
        return kernel @ fitted["weights"]


class GaussianMixture(_ArrayRegressor):
    """Fits a Gaussian mixture to the joint (x, y), and predicts its conditional mean.

    E[y | x] = Σₖ p(k | x) [μ_y + Σ_yx Σ_xx⁻¹ (x − μ_x)], a weighted sum of linear models.

    Args:
        components: Maximum number of Gaussians.
    """

    def __init__(self, components: int = 16) -> None:
        super().__init__()
        self.components = components

    def fit(self, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        """Fit `inputs`, shape (n, features), to `targets`, shape (n, outputs)."""
        from sklearn import mixture

        joint, n = np.hstack([inputs, targets], dtype=float), inputs.shape[1]
        joint = joint.repeat(2, axis=0) if len(joint) == 1 else joint
        estimator = mixture.GaussianMixture(
            min(self.components, 1 + len(joint) // (2 * joint.shape[1])),  # Enough samples each.
            reg_covar=1e-3,
            max_iter=30,
            init_params="k-means++",
            random_state=int(rng.integers(2**31)),
        )
        result = _fit_without_warnings(estimator, joint)
        xx, xy = result.covariances_[:, :n, :n], result.covariances_[:, :n, n:]
        whitening = np.linalg.cholesky(np.linalg.inv(xx))
        self.fitted = {
            "mean_x": result.means_[:, None, :n],
            "mean_y": result.means_[:, None, n:],
            "slopes": np.linalg.solve(xx, xy),
            "whitening": whitening,
            "log_heights": np.log(result.weights_) + np.linalg.slogdet(whitening)[1],
        }

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return predictions, shape (n, outputs), for `inputs`, shape (n, features)."""
        fitted = self.fitted
        offsets = inputs - fitted["mean_x"]  # (components, n, features)
        whitened = offsets @ fitted["whitening"]
        logits = fitted["log_heights"] - np.einsum("knf,knf->nk", whitened, whitened) / 2
        responsibilities = namespace(logits).softmax(logits)
        predictions = fitted["mean_y"] + offsets @ fitted["slopes"]
        return (responsibilities[:, None] @ predictions.swapaxes(0, 1))[:, 0]


class NeuralNetwork:
    """An MLP trained on the squared error. Each `fit` starts from the current weights.

    Args:
        framework: The back end from `nn.load_backend`.
        sizes: The input size, each hidden width, and the output size.
        rng: Generator of the initial weights.
        lr: Adam's learning rate.
        batch_size: Samples in each gradient step.
        gradient_steps: Gradient steps in each `fit`.
    """

    def __init__(
        self,
        framework: Backend,
        sizes: tuple[int, ...],
        rng: np.random.Generator,
        lr: float = 3e-3,
        batch_size: int = 64,
        gradient_steps: int = 200,
    ) -> None:
        self.framework, self.batch_size, self.gradient_steps = framework, batch_size, gradient_steps
        self.net = framework.network(MLP(sizes), rng)
        self.optimizer = framework.adam(self.net, lr=lr)
        self._compiled_update = framework.compile(self._take_gradient_step)
        self._arguments = framework, sizes, np.random.default_rng(0), lr

    def __reduce__(self) -> tuple[Any, ...]:
        # A compiled function cannot be copied, so a copy is constructed and then restored.
        arguments = *self._arguments, self.batch_size, self.gradient_steps
        return type(self), arguments, self.state(), None, None, type(self).restore

    def fit(self, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        """Fit `inputs`, shape (n, features), to `targets`, shape (n, outputs)."""
        with self.framework.training():
            for indices in rng.integers(len(inputs), size=(self.gradient_steps, self.batch_size)):
                if not np.isfinite(self._compiled_update(inputs[indices], targets[indices])):
                    raise FloatingPointError("The loss is not finite. Try a lower lr.")

    def _take_gradient_step(self, inputs: Array, targets: Array) -> Array:
        def compute_loss() -> Array:
            predictions = self.net(inputs)
            require_shape(predictions.shape, targets=targets)
            return namespace(inputs).mean((predictions - targets) ** 2)

        return self.optimizer.minimize(compute_loss)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return predictions, shape (n, outputs), for `inputs`, shape (n, features)."""
        return self.net.predict(inputs)

    def state(self) -> dict[str, Any]:
        """Return the fitted parameters, for a checkpoint."""
        return {"weights": self.net.state(), "optimizer": self.optimizer.state()}

    def restore(self, state: dict[str, Any]) -> None:
        """Apply the result of `state`."""
        self.net.restore(state["weights"])
        self.optimizer.restore(state["optimizer"])
