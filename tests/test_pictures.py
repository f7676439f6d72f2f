"""What plots and films show. Nothing here trains."""

import json

import numpy as np
import pytest
from PIL import Image

import jaxrl_assist as ja
from jaxrl_assist import drinking
from jaxrl_assist.drinking.comparison import Comparison
from jaxrl_assist.drinking.playback import Playback
from jaxrl_assist.drinking.plots import RANDOM_DQN, replay_figure, training_figure
from jaxrl_assist.drinking.solvers import Runs
from jaxrl_assist.native import draw
from jaxrl_assist.sweeps.job import Job
from tests.faulty import Counter

GREEN = (0, 255, 0)


class Speck(Counter):
    """Thousands of reds and blues, with one green pixel in the third frame alone."""

    def render(self):
        if self.render_mode == "rgb_array":
            pixels = np.random.default_rng(self.time).integers(0, (256, 1, 256), (64, 64, 3))
            pixels[0, 0] = GREEN if self.time == 2 else 0
            return pixels


def still(obs, carry):
    return np.zeros(1, "f"), carry


def texts(legend):
    return [text.get_text() for text in legend.get_texts()]


@pytest.mark.parametrize("build", [Speck, lambda: Speck(render_mode="rgb_array")])
def test_a_film_of_a_class_or_function_keeps_a_rare_colour(build, tmp_path):
    assert ja.render(still, build, tmp_path / "film.gif")["frames"] == 5
    with Image.open(tmp_path / "film.gif") as gif:
        gif.seek(2)
        assert gif.convert("RGB").getpixel((0, 0)) == GREEN


@pytest.mark.parametrize(
    ("env", "words"),
    [("drinking", "draws nothing"), (lambda: Speck(), "rgb_array"), (Speck(), "a Gymnasium class")],
)
def test_what_cannot_be_filmed_is_refused(env, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        ja.render(still, env, tmp_path / "film.gif")


def test_a_lone_marker_shows_through_what_hides_it():
    canvas = draw.Canvas([0, -1, 0], [0, 0, 0])
    ball = draw.Shape(np.eye(3), np.zeros(3), np.zeros(3), 0.05, draw.ROBOT)
    for count in (1, 2):
        picture = canvas.picture([ball], np.zeros((count, 3)), np.ones(count, bool))
        assert (np.array(picture) == draw.MARKER).all(-1).any() == (count == 1)


@pytest.fixture
def stored(tmp_path):
    def write(name, env, score=1.0):
        (tmp_path / name / "seed-0").mkdir(parents=True)
        settings = {"env_options": {}, "config": {}, "steps": 8, "init": None}
        settings |= {"format": 1, "algorithm": "ppo", "env": env, "seeds": [0]}
        (tmp_path / name / "run.json").write_text(json.dumps(settings))
        rows = f"steps,episodes,episode_return\n8,{int(bool(score))},{score}\n"
        (tmp_path / name / "seed-0/metrics.csv").write_text(rows)
        return tmp_path / name

    return write


def test_the_legend_tells_environments_apart_and_hides_no_curve(stored):
    runs = [stored("a", "x"), stored("b", "x"), stored("c", None), stored("d", "y", "")]
    assert ja.plot(runs[:2]).axes[0].get_title() == "x"
    (axes,) = ja.plot(runs).axes
    assert axes.get_title() == ""
    assert texts(axes.get_legend())[1:] == [
        "b: ppo on x (1 seed)",
        "c: ppo (1 seed)",
        "d: ppo on y (no episode has ended)",
    ]
    assert not axes.get_legend().get_window_extent().overlaps(axes.bbox)


def test_a_plot_with_no_curve_says_why(stored, tmp_path):
    with pytest.raises(ValueError, match="no episode has ended"):
        ja.plot(stored("short", "x", ""))
    (tmp_path / "sweep.json").touch()
    with pytest.raises(ValueError, match=r"is a sweep.*heat_map\.png"):
        ja.plot(tmp_path)


@pytest.mark.parametrize(("gap", "bars"), [(0, 0), (1e-7, 0), (0.1, 1)])
def test_a_heat_map_is_named_and_has_a_scale_only_if_its_cells_differ(gap, bars):
    ones, title = np.ones(2), Job("sarsa", "drinking", {}, None, None, 1).title()
    table = {"gamma": np.arange(2), "seed": ones, "value": np.array([1, 1 + gap]), "steps": ones}
    axes, *others = ja.Sweep(("gamma",), 1, "value", table, title).heat_map().axes
    assert axes.get_title().startswith("sarsa on drinking\n")
    assert len(others) == bars


@pytest.mark.parametrize(("settings", "label"), [("default", RANDOM_DQN), ("paper", "dqn")])
def test_dqn_is_said_to_act_at_random_only_where_it_does(settings, label):
    runs = Runs(*[np.ones((3, 2))] * 7)
    figure = training_figure(Comparison([], {("dqn", "non-terminating", settings): runs}), settings)
    assert texts(figure.legends[0]) == [label]
    assert figure.get_suptitle().endswith("seeds=3")


def test_a_replay_gives_force_and_roll_a_panel_each():
    log = drinking.ForceLog(np.arange(3), np.arange(3))
    playback = Playback(log, drinking.IfElseController())
    force, roll = replay_figure(playback, drinking.ForceProfile()).axes
    assert "logarithmic" in force.get_ylabel()
    assert not force.bbox.overlaps(roll.bbox)
