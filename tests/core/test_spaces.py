import numpy as np
import pytest
from gymnasium import spaces

from rlbook.core.memory import require_memory
from rlbook.core.space_structure import compute_fingerprint
from rlbook.core.spaces import ActionScaler, Flattener, Indexer
from tests.conformance import tiny

FINITE = [tiny.make_observation_form(form)[0] for form in tiny.OBSERVATIONS["finite"]]
ALL = [
    tiny.make_observation_form(form)[0] for forms in tiny.OBSERVATIONS.values() for form in forms
]
PAIR = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Discrete(2)])


@pytest.mark.parametrize("space", FINITE, ids=str)
def test_indexer_numbers_every_member_once(space):
    indexer = Indexer(space)
    members = [indexer.decode(index) for index in range(indexer.n)]
    assert all(member in space for member in members)
    assert [indexer.encode(member) for member in members] == list(range(indexer.n))


def test_indexer_reads_parts_of_any_type_as_digits():
    for member in [(1, 1), [1, 1], np.array([1, 1], np.uint8), (1.0, True)]:
        assert Indexer(PAIR).encode(member) == 2 * 2 + 1
    assert Indexer(spaces.Discrete(9, start=-4)).encode(np.uint8(3)) == 7


@pytest.mark.parametrize("codec", [Indexer, Flattener])
@pytest.mark.parametrize(
    ("space", "member"),
    [(spaces.Discrete(3), bad) for bad in (-1, 3, 0.5, np.nan, np.inf, "1", None, (0, 1))]
    + [(PAIR, bad) for bad in ((-2, 0), (0, 2), (0,), 1)]
    + [(spaces.Dict(a=spaces.Discrete(2)), {"b": 0}), (spaces.MultiDiscrete([2, 2]), [2, 0])],
)
def test_member_outside_the_space_raises(codec, space, member):
    with pytest.raises(ValueError, match="outside the declared space"):
        codec(space).encode(member)


@pytest.mark.parametrize("space", [*ALL, spaces.Text(3)], ids=str)
def test_flattener_agrees_with_gymnasium(space):
    space.seed(0)
    flattener = Flattener(space, np.float64)
    for member in (space.sample() for _ in range(5)):
        np.testing.assert_array_equal(flattener.encode(member), spaces.flatten(space, member))


@pytest.mark.parametrize("size", [2, 100])
def test_flattener_copies_and_checks(size):
    flattener, member = Flattener(spaces.Box(-1, 1, (size,))), np.full(size, 3e38, np.float32)
    assert not np.shares_memory(flattener.encode(member), member)
    for bad in (np.nan, np.inf, -np.inf):
        member[-1] = bad
        with pytest.raises(FloatingPointError, match="not finite"):
            flattener.encode(member)
    with pytest.raises(ValueError, match="one member"):
        flattener.encode(np.zeros((2, size)))


def test_action_scaler_uses_the_bounds_of_each_dimension():
    scaler = ActionScaler(spaces.Box(np.float32([2, -3, 1]), np.float32([6, -2, 1])))
    assert scaler.decode(np.array([0.5, -1, 0.3])).tolist() == [5, -3, 1]
    assert scaler.decode(np.array([9, 9, 9])).tolist() == [6, -2, 1]
    assert scaler.encode([5, -3, 1]).tolist() == [0.5, -1, 0]


def test_an_unbounded_dimension_keeps_its_units():
    space = spaces.Box(np.float32([0, 0]), np.float32([np.inf, 4]))
    assert ActionScaler(space, allow_unbounded=True).decode(np.array([7, 0])).tolist() == [7, 2]
    with pytest.raises(ValueError, match=r"bounded actions.*PPO"):
        ActionScaler(space)


def test_fingerprints_distinguish_spaces():
    others = [spaces.Discrete(3), spaces.Discrete(4), spaces.Box(0, 2, (3,))]
    assert len({compute_fingerprint(space) for space in ALL + others}) == len(ALL + others)


def test_memory_error_states_sizes_that_overflow_a_float():
    require_memory(1000, "A table", "Shrink it.")
    with pytest.raises(MemoryError, match=r"needs 8,000,000\.0 GB.*Shrink it"):
        require_memory(8e15, "A table", "Shrink it.")
    with pytest.raises(MemoryError, match=r"needs about 10\^991 GB"):
        require_memory(10**1000, "A table", "Shrink it.")
