"""The equations of chapter 6. Each runs on NumPy, PyTorch or TensorFlow arrays."""

from rlbook.nn import Array, namespace, require_same_shape, select, stop_gradient


def get_leading_shape(x: Array) -> tuple[int, ...]:
    """Return the shape of `x` without its last axis."""
    return tuple(x.shape[:-1])


def legal_only(q: Array, mask: Array | None) -> Array:
    """Return Q with illegal actions at −∞, so that a maximum ignores them.

    Args:
        q: Shape (batch, actions).
        mask: Booleans of the same shape, or None if every action is legal.

    Raises:
        ValueError: If the shapes differ.
    """
    if mask is None:
        return q
    require_same_shape(q=q, mask=mask)
    return namespace(q).where(mask, q, -float("inf"))


def q_target(reward: Array, discount: Array, next_q_target: Array) -> Array:
    """Return y = r + γ maxₐ Q(s′, a; θ⁻), the target of plain DQN.

    Args:
        reward: Shape (batch,).
        discount: γ, or 0 after termination; shape (batch,).
        next_q_target: The target network's Q(s′, ·), shape (batch, actions).

    Raises:
        ValueError: If the batch shapes differ.
    """
    require_same_shape(
        reward=reward, discount=discount, next_q_target=get_leading_shape(next_q_target)
    )
    return reward + discount * namespace(reward).max(next_q_target, axis=-1)


def double_q_target(reward: Array, discount: Array, next_q: Array, next_q_target: Array) -> Array:
    """Return y = r + γ Q(s′, argmaxₐ Q(s′, a; θ); θ⁻), the target of double DQN (eq. 6.12).

    Args:
        reward: Shape (batch,).
        discount: γ, or 0 after termination; shape (batch,).
        next_q: The online network's Q(s′, ·), shape (batch, actions).
        next_q_target: The target network's, of the same shape.

    Raises:
        ValueError: If the batch shapes differ.
    """
    require_same_shape(reward=reward, discount=discount, next_q=get_leading_shape(next_q))
    require_same_shape(next_q=next_q, next_q_target=next_q_target)
    best = namespace(next_q).argmax(next_q, axis=-1)
    return reward + discount * select(next_q_target, best)


def td_error(q: Array, action: Array, target: Array) -> Array:
    """Return δ = y − Q(s, a), with no gradient through y.

    Args:
        q: Q(s, ·), shape (batch, actions).
        action: Shape (batch,).
        target: y, shape (batch,).

    Raises:
        ValueError: If the batch shapes differ.
    """
    require_same_shape(q=get_leading_shape(q), action=action, target=target)
    return stop_gradient(target) - select(q, action)


def huber(error: Array, kappa: float | Array = 1.0) -> Array:
    """Return δ²/2 within ±κ and κ(|δ| − κ/2) outside, whose gradient is at most κ in magnitude.

    Args:
        error: δ, of any shape. The result has the same shape.
        kappa: κ.
    """
    clipped = namespace(error).clip(stop_gradient(error), -kappa, kappa)
    return clipped * (error - 0.5 * clipped)


def dueling_q(value: Array, advantage: Array) -> Array:
    """Return Q(s, a) = V(s) + A(s, a) − meanₐ A(s, a) (eq. 6.14).

    Args:
        value: V, shape (batch, 1, ...).
        advantage: A, shape (batch, actions, ...). The result has the same shape.

    Raises:
        ValueError: If the shapes differ on another axis than the action axis.
    """
    expected = *advantage.shape[:2][:-1], 1, *advantage.shape[2:]
    require_same_shape(value=value, expected=expected)
    return advantage + (value - namespace(value).mean(advantage, axis=1, keepdims=True))


def project(atoms: Array, positions: Array, probs: Array) -> Array:
    """Divide the mass at each position between the two nearest atoms by linear interpolation.

    Mass beyond either end goes to the end atom (F6-11).

    Args:
        atoms: Evenly spaced returns, shape (n,).
        positions: Shape (batch, m).
        probs: The probability of each position, shape (batch, m).

    Returns:
        The probability of each atom, shape (batch, n).

    Raises:
        ValueError: If an argument has another shape.
    """
    require_same_shape(positions=positions, probs=probs)
    require_same_shape(atoms=atoms, expected=(atoms.shape[0],))
    xp = namespace(probs)
    spacing = atoms[1] - atoms[0]
    inside = xp.minimum(xp.maximum(positions, atoms[0]), atoms[-1])
    fractions = xp.relu(1 - xp.abs((inside / spacing)[:, :, None] - atoms / spacing))
    return (probs[:, None, :] @ fractions)[:, 0]


def categorical_loss(logits: Array, target_probs: Array) -> Array:
    """Return C51's cross-entropy, −Σᵢ mᵢ log pᵢ, with no gradient through m.

    Args:
        logits: The logits of p, shape (batch, atoms).
        target_probs: m, of the same shape.

    Returns:
        Shape (batch,).

    Raises:
        ValueError: If the shapes differ.
    """
    require_same_shape(logits=logits, target_probs=target_probs)
    xp = namespace(logits)
    return -xp.sum(stop_gradient(target_probs) * xp.log_softmax(logits), axis=-1)


def quantile_loss(
    quantiles: Array, targets: Array, levels: Array, kappa: float | Array = 1.0
) -> Array:
    """Return the quantile Huber loss of QR-DQN (F6-12), with uᵢⱼ = targetⱼ − quantileᵢ:

        Σᵢ meanⱼ |τᵢ − 1[uᵢⱼ < 0]| · huber(uᵢⱼ) / κ

    Args:
        quantiles: Shape (batch, n).
        targets: Shape (batch, m). No gradient flows through them.
        levels: The τᵢ, shape (n,).
        kappa: κ.

    Returns:
        Shape (batch,).

    Raises:
        ValueError: If an argument has another shape.
    """
    require_same_shape(quantiles=get_leading_shape(quantiles), targets=get_leading_shape(targets))
    require_same_shape(quantiles=tuple(quantiles.shape[1:]), levels=levels)
    xp = namespace(quantiles)
    errors = stop_gradient(targets)[:, None, :] - quantiles[:, :, None]
    # Half plus or minus (τ − ½) is τ for an underestimate and 1 − τ for an overestimate.
    quantile_weights = 0.5 + (levels[:, None] - 0.5) * xp.sign(stop_gradient(errors))
    return xp.sum(quantile_weights * huber(errors, kappa), axis=(1, 2)) / (kappa * targets.shape[1])
