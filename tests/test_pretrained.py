from pathlib import Path

import pytest

import jaxrl_assist as ja
from jaxrl_assist import pretrained
from jaxrl_assist.cli import main


def test_each_task_has_a_policy_that_knows_its_environment():
    tasks = ["BedBathingSawyer", "FeedingBaxter", "ScratchItchJaco"]
    assert pretrained.names() == [f"pretrained/{task}" for task in tasks]
    for task in tasks:
        assert ja.load_policy(f"pretrained/{task}").numpy.graph["env"] == f"native/{task}"


def test_the_feeding_policy_still_feeds():
    env = ja.make("native/FeedingBaxter", num_envs=32, starts=128)
    summary = ja.evaluate(ja.load_policy("pretrained/FeedingBaxter"), env, 32).summary()
    assert summary["mean_return"] > 120
    assert summary["success_rate"] > 0.85


def test_a_wrong_name_gets_the_right_ones_and_a_users_own_folder_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="pretrained/FeedingBaxter"):
        ja.load_policy("pretrained/Feeding")
    assert main(["export", "pretrained/ScratchItchJaco"]) == 0
    Path("pretrained").mkdir()
    Path("ScratchItchJaco-export").rename("pretrained/FeedingBaxter")
    assert ja.load_policy("pretrained/FeedingBaxter").numpy.graph["env"] == "native/ScratchItchJaco"
