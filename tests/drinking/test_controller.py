import itertools
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_assist import drinking
from jaxrl_assist.drinking import ForceProfile, IfElseController, PolicyController, intent_policy

FIXTURE = Path(__file__).parent / "fixtures/profile_v1.json"

policies = st.integers(2, 6).flatmap(
    lambda levels: st.lists(st.integers(0, 2), min_size=3 * levels, max_size=3 * levels)
)
good_forces = st.floats(-0.5, 5) | st.sampled_from([0.0, 0.1, 0.3, 0.5, 5.0])
bad_forces = (
    st.floats(min_value=5, exclude_min=True)
    | st.floats(max_value=-0.5, exclude_max=True)
    | st.sampled_from([None, math.nan, "?"])
)
gaps = st.floats(0, 3) | st.sampled_from([0.0, 0.001, 0.5])
samples = st.lists(st.tuples(gaps, good_forces), max_size=40)


def play(controller, samples):
    times = list(itertools.accumulate(gap for gap, _ in samples))
    return times, [controller.step(t, force) for t, (_, force) in zip(times, samples, strict=True)]


@given(policies, samples, st.floats(0.01, 2), st.floats(-50, 50))
def test_no_policy_moves_the_cup_too_fast_or_past_its_limits(policy, samples, seconds, lower):
    controller = PolicyController(policy, check_intent=False, step_seconds=seconds, lower=lower)
    level, moved_at, levels = 0, -math.inf, len(policy) // 3
    for time, command in zip(*play(controller, samples), strict=True):
        assert command.level - level == {"down": -1, "stay": 0, "up": 1}[command.action]
        assert 0 <= command.level < levels and lower <= command.roll <= 90
        assert command.roll == pytest.approx(lower + command.level * (90 - lower) / levels)
        if command.level != level:
            assert time - moved_at >= seconds - 1e-6
            level, moved_at = command.level, time


@given(policies, samples, gaps, bad_forces, samples)
def test_any_bad_reading_falls_back_at_once_and_until_reset(policy, before, gap, bad, after):
    controller = PolicyController(policy, check_intent=False, lower=5)
    _, commands = play(controller, [*before, (gap, bad), *after])
    assert all(command.fault is None for command in commands[: len(before)])
    assert {command[:3] for command in commands[len(before) :]} == {("fallback", 0, 5)}
    controller.reset(lower=12)
    command = controller.step(0, 0.3)
    assert command.fault is None and command.roll == 12 + command.level * 78 / controller.levels


@given(samples)
def test_the_intended_policy_and_the_if_else_baseline_agree(samples):
    assert play(PolicyController(intent_policy(3)), samples) == play(IfElseController(3), samples)


@pytest.fixture(params=["policy", "if-else"])
def build(request):
    """Makes a controller whose cup is half way up and held there, so it can move either way."""

    def build(times, **options):
        controller = IfElseController(**options)
        if request.param == "policy":
            controller = PolicyController(intent_policy(), **options)
        for time in times[0] - (times[1] - times[0]) * np.arange(9, 0, -1):
            controller.step(time, 0.3)
        controller.level = 5
        return controller

    return build


def actions(controller, times, forces):
    return np.array([controller.step(*sample).action for sample in zip(times, forces, strict=True)])


@pytest.mark.parametrize("sampling", ["regular", "irregular", "dropouts"])
def test_no_tremor_around_a_holding_force_moves_the_cup(build, sampling):
    random = np.random.default_rng(0)
    for _ in range(60):
        hertz = random.choice([3, random.uniform(3, 15)])
        longest = 0.499 / hertz / random.choice([1, 1.3, 2, 10])  # two samples a period or more
        gaps = longest * (random.random(400) if sampling == "irregular" else np.ones(400))
        if sampling == "dropouts":
            gaps[20::40] = random.uniform(0.25, 2, 10)
        times = np.cumsum(gaps)
        swing = np.sin(2 * np.pi * (hertz * times + random.random()))
        forces = random.uniform(0.1, 0.5) + random.choice([0.25, 1, 4.5]) * swing
        controller = build(times[0] + np.array([0, longest]))
        assert set(actions(controller, times, forces.clip(0))) == {"stay"}


def test_a_clock_of_whole_seconds_tells_a_tremor_from_a_press():
    times = 0.94 + np.arange(500) / 40
    forces = np.where(times < 11, 0.3 + 0.3 * np.sin(2 * np.pi * 3.3 * (times - 0.94)), 1)
    done = actions(IfElseController(), times // 1, forces)
    assert set(done[times < 11]) == {"stay"} and "up" in done[times < 11.5]


@pytest.mark.parametrize("hertz", [5, 7, 10, 100, 1000])
@pytest.mark.parametrize("force", [0, 4.9])
def test_a_knock_or_a_slip_moves_nothing(build, hertz, force):
    times = np.arange(hertz) / hertz
    forces = np.where((times >= 0.3) & (times < 0.5), force, 0.3)
    assert set(actions(build(times), times, forces)) == {"stay"}
    assert len(set(actions(build(times, dwell_seconds=0), times, forces))) == 2


@pytest.mark.parametrize(("force", "action"), [(0.6, "up"), (0.0, "down")])
def test_a_press_or_release_acts_within_half_a_second_at_any_rate(build, force, action):
    random = np.random.default_rng(1)
    for hertz in [*np.arange(2, 12, 0.25), 30, 100, 500]:
        jitter = 0.5 * (hertz > 20)
        times = np.cumsum(1 + jitter * random.uniform(-1, 1, int(2 * hertz))) / hertz
        onset = times[0] + random.uniform(0, 0.5)
        done = actions(build(times), times, np.where(times > onset, force, 0.3))
        assert 0 < times[list(done).index(action)] - onset <= 0.5


def test_a_press_acts_through_noise_and_through_samples_that_come_in_bursts(build):
    times = np.arange(500) / 1000
    noisy = np.where(np.arange(500) % 50, 0.6, 0.45)
    assert "up" in actions(build(times), times, noisy)
    bursts = np.arange(50) // 10 * 0.2 + np.arange(50) * 1e-5
    assert "up" in actions(build(bursts), bursts, np.ones(50))


@given(st.lists(st.tuples(st.floats(0.25, 3), good_forces), max_size=40))
def test_every_sample_of_a_sparse_log_counts(samples):
    assert play(IfElseController(), samples) == play(IfElseController(dwell_seconds=0), samples)


@pytest.mark.parametrize("hertz", [4, 10, 100])
@pytest.mark.parametrize("origin", [1_709_287_200.1, 4e9])
def test_unix_timestamps_change_nothing(hertz, origin):
    times = np.arange(20 * hertz) / hertz
    forces = np.random.default_rng(2).choice([0, 0.3, 1], 20).repeat(hertz)
    plain, unix = (
        actions(IfElseController(max_gap_seconds=1 / hertz, step_seconds=0.3), t, forces).tolist()
        for t in (times, origin + times)
    )
    assert plain == unix and set(plain) == {"down", "stay", "up"}


def test_the_regions_have_the_stated_edges():
    forces = [-0.05, 0.0999, 0.1, 0.5, 0.5001, 5]
    assert [ForceProfile().region(force) for force in forces] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("hertz", [2, 10, 1000])
def test_the_speed_does_not_depend_on_the_sensors_rate(hertz):
    controller = IfElseController()
    for time in np.arange(3 * hertz + 1) / hertz:
        command = controller.step(time, np.float32(1))
    assert command.level == 7


@pytest.mark.parametrize("time", [0.5, math.nan, math.inf, None, 3.5])
def test_a_bad_clock_or_a_silent_sensor_falls_back(time):
    controller = IfElseController(max_gap_seconds=2)
    assert controller.step(1, 1.0).action == "up"
    assert controller.step(time, 1.0).action == "fallback"


def test_a_frozen_clock_falls_back_and_a_coarse_one_does_not():
    controller = IfElseController()
    assert not any(controller.step(sample // 50, 1.0).fault for sample in range(200))
    assert controller.level == 4
    command = controller.step(3, 0.0)
    assert command.level == 0 and "clock has stopped: 51 samples" in command.fault
    controller.reset(lower=0)
    assert controller.step(3, 0.0).fault is None


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PolicyController([2] * 6), "level 0 in force region 0 it says up, not stay"),
        (lambda: PolicyController([1] * 7), "3 actions for each"),
        (lambda: PolicyController([3] * 6, check_intent=False), "must be 0"),
        (lambda: IfElseController(lower=90), "lower < upper"),
        (lambda: IfElseController(step_seconds=math.nan), "step_seconds"),
        (lambda: IfElseController(dwell_seconds=-1), "dwell_seconds"),
        (lambda: IfElseController(10, "user.json"), "must be a ForceProfile"),
        (lambda: IfElseController(max_same_time=math.inf), "max_same_time"),
        (lambda: ForceProfile(hold_to=6), "hold_to < limit"),
        (lambda: ForceProfile(limit=math.inf), "limit must be a number"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_profile_of_format_1_loads_and_is_not_overwritten_silently(tmp_path):
    profile, path = ForceProfile.load(FIXTURE), tmp_path / "user.json"
    assert profile == ForceProfile(hold_from=0.15, hold_to=0.8, limit=4)
    profile.save(path)
    with pytest.raises(FileExistsError):
        ForceProfile().save(path)
    path.write_text(path.read_text(), encoding="utf-16")
    assert ForceProfile.load(path) == profile
    with pytest.raises(ValueError, match="not a drinking policy"):
        drinking.load_policy(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "format_version is 2"),
        ('"limit"', '"Limit"', "'Limit' is not one of"),
        ('"limit": 4.0,', "", "limit is missing"),
        ('"limit": 4.0,', '"limit": 4.0, "limit": 40,', "limit is given twice"),
        ("4.0", "NaN", "limit must be a number"),
        ("4.0", "true", "limit must be a number"),
        ("4.0", "4,0", "not valid JSON"),
    ],
)
def test_a_damaged_profile_gets_no_default(tmp_path, old, new, message):
    (path := tmp_path / "user.json").write_text(FIXTURE.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        ForceProfile.load(path)


def test_the_controller_runs_without_jax_or_gymnasium():
    code = (
        "import sys; sys.modules['jax'] = sys.modules['gymnasium'] = None;"
        "from jaxrl_assist import drinking as d;"
        "assert d.PolicyController(d.intent_policy()).step(0, 1).action == 'up'"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
