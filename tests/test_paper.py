import argparse
import shutil

from benchmarks import paper

CELL = paper.Cell("native", "Pendulum", "ppo")


def train(out, steps):
    parser = argparse.ArgumentParser()
    paper.configure(parser, [])
    paper.train(CELL, parser.parse_args([f"--out={out}", f"--native-steps={steps}", "--seeds=1"]))
    return paper.row(CELL, out)


def test_a_cell_adds_up_its_minutes_unless_it_was_killed(tmp_path, monkeypatch):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    monkeypatch.setitem(paper.PLACES, "native", "gymnax/{}-v1")
    monkeypatch.setattr(paper, "TASKS", ["Pendulum"])
    first = train(whole, 1)
    assert train(whole, 1) == first

    def copy_and_run(args, run=paper.training.run):
        shutil.copytree(whole, killed)  # what a kill at this moment would leave
        return run(args)

    with monkeypatch.context() as patch:
        patch.setattr(paper.training, "run", copy_and_run)
        longer = train(whole, 2 * first["steps"])
    assert longer["minutes"] > first["minutes"] > 0

    assert paper.row(CELL, killed)["steps"] is None
    resumed = train(killed, 2 * first["steps"])
    assert (resumed["steps"], resumed["minutes"]) == (2 * first["steps"], None)
