import argparse

import pytest

from benchmarks import algorithms
from benchmarks.algorithms.contest import OURS, OURS_FLOAT32, Case
from benchmarks.algorithms.process import Process

RATES = {OURS: [20, 4, 60], OURS_FLOAT32: [10, 2, 30], "numpy": [10, 1, 20]}


@pytest.fixture
def bench(monkeypatch):
    """Runs the command on contestants whose rates are scripted. Gives its rows and the turns."""
    turns = []

    class Scripted:
        def __init__(self, case, name):
            self.name, self.rates = name, []
            precision = "bfloat16" if name == OURS else "float32"
            self.facts = {"compile_seconds": 1.0, "device": "cpu", "precision": precision}

        def take_turn(self, seconds):
            turns.append(self.name)
            self.rates.append(RATES[self.name][len(self.rates)])

        def close(self):
            pass

    cases = {name: Case(name, None, {"numpy": None, "absent": None}) for name in ("a", "gpu-a")}
    monkeypatch.setattr(algorithms, "cases", lambda: cases)
    monkeypatch.setattr(algorithms, "Process", Scripted)

    def run(*argv, accelerator=False):
        monkeypatch.setattr(algorithms, "has_accelerator", lambda: accelerator)
        parser = argparse.ArgumentParser()
        algorithms.configure(parser, list(argv))
        return algorithms.run(parser.parse_args(["--turns", "3", *argv])), turns

    return run


def test_contestants_take_turns_and_a_float32_row_follows_a_bfloat16_one(bench, capsys):
    rows, turns = bench()
    assert turns == [OURS, OURS_FLOAT32, "numpy"] * 3
    assert [(x["precision"], x["ratio"]) for x in rows] == [("bfloat16", 3), ("float32", 1.5)]
    assert "absent is not installed" in capsys.readouterr().err


def test_cases_for_a_gpu_run_when_named_or_when_there_is_one(bench):
    assert {row["case"] for row in bench()[0]} == {"a"}
    assert {row["case"] for row in bench("--cases", "gpu-*")[0]} == {"gpu-a"}
    assert {row["case"] for row in bench(accelerator=True)[0]} == {"a", "gpu-a"}


def test_a_contestant_that_fails_is_named_with_its_error():
    with pytest.raises(ChildProcessError, match=r"(?s)ours failed on unknown.*KeyError"):
        Process("unknown", OURS)
