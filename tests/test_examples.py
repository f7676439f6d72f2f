import ast
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from jaxrl_assist.cli import main

FOLDER = Path(__file__).parents[1] / "examples"
SCRIPTS = sorted(set(FOLDER.glob("*.py")) - {FOLDER / "own_task.py"})


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_the_example_passes_its_own_check(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def test_an_own_task_works_in_every_command(tmp_path, monkeypatch, capfd):
    source = Path(shutil.copy(FOLDER / "own_task.py", tmp_path)).read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    results = {}
    for line in ast.get_docstring(ast.parse(source)).splitlines()[2:]:
        words = [*line.split()[1:], "--json"]
        if words[0] == "eval":  # in a new process, which has only the run's record to go by
            command = [sys.executable, "-P", "-m", "jaxrl_assist", *words]
            subprocess.run(command, check=True)
        else:
            assert main([*words, "--debug"]) == 0
        results[words[0]] = json.loads(capfd.readouterr().out)
    assert results["eval"]["env"] == "own_task:Steady"
    assert results["eval"]["success_rate"] > 0.9
    assert results["eval"]["info"]["distance"]["total"] == pytest.approx(
        -results["eval"]["mean_return"], rel=1e-4
    )
    assert results["render"]["steps"] == 30 and Image.open(results["render"]["out"]).n_frames > 5
    assert [row["success_rate"] > 0.9 for row in results["sweep"]] == [True, True]
