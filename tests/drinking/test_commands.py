import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxrl_assist import drinking
from jaxrl_assist.cli import main
from jaxrl_assist.drinking.playback import Playback
from jaxrl_assist.drinking.plots import replay_figure
from jaxrl_assist.drinking.rules import SOLVERS

EXAMPLE = Path(__file__).parents[2] / "examples/synthetic_forces.csv"


@pytest.fixture
def command(capfd):
    def command(*words):
        status = main(["drinking", *map(str, words), "--json"])
        out, error = capfd.readouterr()
        return json.loads(out) if status == 0 else error

    return command


def test_all_five_solvers_reach_the_intended_policy_on_both_models(command, tmp_path):
    rows = command("compare", "--seeds", 3, "--out", tmp_path)
    ours = {(row["solver"], row["model"]): row for row in rows if row["settings"] == "default"}
    assert set(ours) == {(s, m) for s in SOLVERS for m in ("non-terminating", "terminating")}
    for row in ours.values():
        assert row["optimal_fraction"] == row["stopped_fraction"] == 1
        assert row["policy"] == drinking.intent_policy().tolist()
    assert [ours[s, "terminating"]["episodes_mean"] for s in SOLVERS[:2]] == [7, 2]
    papers = {row["solver"]: row for row in rows if row["settings"] == "paper"}
    assert papers["sarsa"]["paper_episodes"] == 31.1 and papers["sarsa"]["episodes_ci95"] > 0
    assert (papers["dqn"]["optimal_fraction"], papers["dqn"]["policy"]) == (0, None)
    assert len(list(csv.DictReader((tmp_path / "table.csv").open()))) == len(rows) == 16
    assert Image.open(tmp_path / "training-paper.png").width > 500
    assert "exists already" in command("compare", "--out", tmp_path)


def test_a_policy_against_the_users_intent_is_not_handed_out(command, tmp_path):
    # With a long horizon it pays to refuse the last move up, which would end the episode.
    error = command("solve", "--terminating", "--discount", 0.9, "--out", tmp_path / "policy.json")
    assert "at level 8 in force region 2 it says" in error and not any(tmp_path.iterdir())
    drinking.save_policy(tmp_path / "up.json", [2] * 30)
    assert "intent" in command("replay", EXAMPLE, "--policy", tmp_path / "up.json")


def test_both_controllers_replay_the_example_alike(command, tmp_path):
    rows = command("replay", EXAMPLE, "--out", tmp_path / "replay.png")
    assert rows == command("replay", EXAMPLE, "--controller", "if-else")
    assert max(row["level"] for row in rows) == 9
    first = next(i for i, row in enumerate(rows) if row["force"] > 5)
    assert [row["action"] == "fallback" for row in rows] == [i >= first for i in range(len(rows))]
    assert Image.open(tmp_path / "replay.png").width > 500
    assert "exists already" in command("replay", EXAMPLE, "--out", tmp_path / "replay.png")


def test_replay_takes_its_columns_by_flag_and_imports_no_jax(tmp_path):
    (path := tmp_path / "log.csv").write_text("a;b\n0;30\n10;120\n")
    flags = "--time-column a --force-column 2 --time-scale 0.001 --force-scale 0.01 --json"
    words = ["drinking", "replay", str(path), *flags.split(), "--dwell-seconds", "0"]
    code = f"import sys; sys.modules['jax'] = None; import jaxrl_assist.cli as c; c.main({words})"
    last = json.loads(subprocess.check_output([sys.executable, "-c", code]))[-1]
    assert (last["time"], last["force"], last["action"]) == (0.01, 1.2, "up")


def test_a_long_replay_is_printed_whole_in_pieces(command, capfd, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("time,force\n" + "".join(f"{1.7e9 + i / 4},0.{i % 9}\n" for i in range(2500)))
    rows = drinking.replay(drinking.read_force_log(path), drinking.IfElseController())
    assert command("replay", path) == rows
    main(["drinking", "replay", str(path)])
    header, *lines = map(str.split, capfd.readouterr().out.splitlines())
    assert header == list(rows[0]) and len(lines) == 2500 and lines[-1][0] == "1700000624.75"


def test_the_plot_of_a_long_log_is_thinned_and_keeps_its_spike():
    log = drinking.ForceLog(np.arange(20_000) / 1000, np.full(20_000, 0.3))
    log.force[12_345] = 9
    playback = Playback(log, drinking.IfElseController())
    axes = replay_figure(playback, drinking.ForceProfile()).axes[0]
    drawn = axes.lines[0].get_xydata().tolist()
    assert len(drawn) <= 4000 and [12.345, 9] in drawn and "at 12.345 s" in axes.get_title()


def test_a_changed_model_and_profile_reach_the_same_controller(command, tmp_path):
    policy, profile = tmp_path / "policy.json", tmp_path / "user.json"
    command("solve", "--levels", 4, "--terminating", "--out", policy)
    command("profile", "--limit", 9, "--out", profile)
    rows = command("replay", EXAMPLE, "--policy", policy, "--profile", profile, "--lower", 10)
    assert {row["roll"] for row in rows} == {10, 30, 50, 70} and rows[-1]["fault"] is None
    assert "has 4 levels, not 5" in command("replay", EXAMPLE, "--policy", policy, "--levels", 5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", "--seeds", 0], "seeds must be from 1"),
        (["compare", "--levels", 5000], "up to 1,000 levels"),
        (["solve", "--intent", *[0.5] * 9], "sum to 1"),
        (["solve", "--seed", 1], "--seed is for the learners"),
        (["solve", "--episode-length", 9], "--episode-length is for the learners"),
        (["compare", "--solvers", "policy-iteration", "--seeds", 9], "--seeds is for the learners"),
        (["profile", "--overwrite"], "--overwrite needs --out"),
        (["replay", EXAMPLE, "--force-scale", 0], "force scale"),
        (["replay", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_input_gets_one_line(command, words, message):
    (line,) = command(*words).splitlines()
    assert message in line
