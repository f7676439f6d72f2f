import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_bridges.spaces import pack, plain_actions, plain_observations, size_of, unpack

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
boxes = shapes.map(lambda shape: spaces.Box(-2, 3, shape))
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


@settings(max_examples=40)
@given(nested(boxes) | choices)
def test_plain_actions_cover_the_space(space):
    plain, convert = plain_actions(space)
    tried = np.arange(plain["n"]) if "n" in plain else [plain["low"], plain["high"]]
    actions = [convert(np.float32(action).ravel()) for action in tried]
    assert all(map(space.contains, actions))
    assert len(set(map(str, actions))) == len(actions)


def test_spaces_with_no_plain_form_are_named():
    with pytest.raises(ValueError, match="fixed size"):
        plain_observations(spaces.Sequence(spaces.Discrete(2)))
    with pytest.raises(ValueError, match="neither all continuous"):
        plain_actions(spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]))
