import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_bridges.spaces import pack, plain_actions, plain_observations, size_of, unpack

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
boxes = shapes.map(lambda shape: spaces.Box(-2, 3, shape))
# Float32 holds none of the float64, int32 and int64 bounds.
BOUNDS = [
    (-0.1, 0.3, np.float64),
    (-0.1, 0.3, np.float16),
    (0, 255, np.uint8),
    (-(2**24) - 3, 2**31 - 1, np.int32),
    (1 - 2**63, 2**63 - 1, np.int64),
    (0, 1, np.bool_),
]
typed_boxes = st.builds(
    lambda b, shape: spaces.Box(*b[:2], shape, b[2]), st.sampled_from(BOUNDS), shapes
)
choices = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
    st.lists(st.integers(1, 3), min_size=1, max_size=3).map(spaces.MultiDiscrete),
)


def nested(leaves):
    def branches(part):
        named = st.dictionaries(st.sampled_from("abc"), part, min_size=1).map(spaces.Dict)
        return named | st.lists(part, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(leaves, branches, max_leaves=4)


@settings(max_examples=40)
@given(nested(boxes | choices), st.integers(0, 99))
def test_any_observation_survives_the_table(space, seed):
    space.seed(seed)
    plain, convert = plain_observations(space)
    value = convert(space.sample())
    row = np.float32(pack(plain, value))
    assert row.shape == (size_of(plain),)
    np.testing.assert_equal(unpack(plain, row), value)


@settings(max_examples=100)
@given(nested(boxes | typed_boxes) | choices)
def test_plain_actions_cover_the_space(space):
    plain, convert = plain_actions(space)
    tried = np.arange(plain["n"]) if "n" in plain else [plain["low"], plain["high"]]
    actions = [convert(np.float32(action).ravel()) for action in tried]
    assert all(map(space.contains, actions))
    assert len(set(map(str, actions))) == len(actions)


def test_each_part_of_an_action_is_rounded_to_its_own_type():
    whole, wide = spaces.Box(0, 255, (3,), np.uint8), spaces.Box(-0.1, 0.1, (3,), np.float64)
    space = spaces.Tuple([whole, spaces.Dict(x=wide), spaces.Box(-np.inf, np.inf, (), np.float16)])
    action = plain_actions(space)[1](np.float32([-1, 2.9, 256, -0.1, 0.0625, 4, 1e6]))
    np.testing.assert_equal(action, ([0, 3, 255], {"x": [-0.1, 0.0625, 4]}, 65504))


def test_spaces_with_no_plain_form_are_named():
    with pytest.raises(ValueError, match="fixed size"):
        plain_observations(spaces.Sequence(spaces.Discrete(2)))
    with pytest.raises(ValueError, match="neither all continuous"):
        plain_actions(spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]))
