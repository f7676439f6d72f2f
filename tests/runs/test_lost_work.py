"""Signals, files and the compilation cache lose nothing and block nothing."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from jaxrl_assist.analysis.plots import learning_curves
from jaxrl_assist.files import atomic
from jaxrl_assist.interrupts import reliable_interrupts
from jaxrl_assist.storage import folder
from jaxrl_assist.storage.metrics import MetricsFiles, read_metrics

SETTINGS = {"algorithm": "ppo", "env": "x", "env_options": {}, "config": {}, "steps": 1}
SETTINGS |= {"seeds": [0, 1], "init": None}


def in_a_finaliser(number):
    type("Finalised", (), {"__del__": lambda self: signal.raise_signal(number)})()


def in_a_bare_except(number):
    with contextlib.suppress(BaseException):
        signal.raise_signal(number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("swallow", [in_a_finaliser, in_a_bare_except])
def test_a_signal_that_is_swallowed_comes_again(swallow, number):
    with pytest.raises(KeyboardInterrupt), reliable_interrupts(terminate=True):
        swallow(number)
        time.sleep(60)
    time.sleep(0.1)  # and not once more
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_replacing_a_file_follows_its_link_and_keeps_its_permissions(tmp_path):
    real, link, pipe = tmp_path / "real", tmp_path / "link", tmp_path / "pipe"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic(link) as file:
        file.write(b"new")
    assert link.is_symlink() and real.read_text() == "new" and real.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with pytest.raises(FileExistsError, match="not a plain file"), atomic(pipe):
        pass


def claim(out, resume=False, has_results=False, **changes):
    return folder.claim(out, SETTINGS | changes, resume, lambda: has_results)


def test_a_start_that_fails_or_is_killed_leaves_its_folder_free(tmp_path):
    out = tmp_path / "run"
    with pytest.raises(OSError), claim(out):
        (out / "seed-0").mkdir()
        (out / "seed-0/checkpoint.npz").touch()
        raise OSError
    assert not out.exists()
    with claim(out):
        (out / ".run.json.1.partial").touch()
    with claim(out, env="corrected"):
        assert sorted(x.name for x in out.iterdir()) == [".lock", "run.json"]
        (out / "seed-0").symlink_to(tmp_path)
    with pytest.raises(FileExistsError), claim(out):
        pass


def test_results_survive_a_failure_and_resuming_removes_partial_files(tmp_path):
    with pytest.raises(OSError), claim(tmp_path, has_results=True):
        (tmp_path / "seed-0").mkdir()
        (tmp_path / "seed-0/checkpoint.npz").touch()
        (tmp_path / "seed-0/.checkpoint.npz.1.partial").touch()
        raise OSError
    with pytest.raises(FileExistsError), claim(tmp_path):
        pass
    with pytest.raises(ValueError, match="began from scratch"), claim(tmp_path, True, init="x"):
        pass
    with pytest.raises(OSError), claim(tmp_path, resume=True, steps=9):
        raise OSError
    assert folder.read_settings(tmp_path)["steps"] == 1
    assert [x.name for x in (tmp_path / "seed-0").iterdir()] == ["checkpoint.npz"]


@pytest.mark.parametrize("change", [{"seeds": 2}, {"seeds": []}, {"config": None}, {"env": 1}])
def test_settings_of_the_wrong_type_are_named(tmp_path, change):
    (tmp_path / "run.json").write_text(json.dumps({"format": 1} | SETTINGS | change))
    with pytest.raises(ValueError, match=f"damaged.*its {next(iter(change))}"):
        folder.read_settings(tmp_path)


TABLE = "steps,episodes,episode_return\n8,0,\n16,2,1.5\n24,1,-2.5\n"
RESAVED = {
    "crlf": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": TABLE.replace(",", ";").replace(".", ",").encode(),
    "utf-16": TABLE.replace(",", "\t").encode("utf-16"),
    "no last newline": TABLE[: TABLE.index("\n24")].encode(),
    "retitled": TABLE.replace("steps", "Steps").replace("episode_r", "Episode R").encode(),
    "sorted": b"episodes,steps,episode_return\n2,16,1.5\n1,24,-2.5\n0,8,\n",
    "cut by a crash": TABLE[: TABLE.index("2.5")].encode(),
    "cut in the steps": TABLE[: TABLE.index("4,1")].encode(),
}


@pytest.mark.parametrize("data", RESAVED.values(), ids=RESAVED)
def test_metrics_that_were_saved_again_are_extended_whole(tmp_path, data):
    (tmp_path / "metrics.csv").write_bytes(data)
    row = {"steps": 24, "episodes": 1, "episode_return": 0.25, "new": 3.0}
    MetricsFiles(tmp_path, steps=16).append([row])
    expected = {"steps": [8, 16, 24], "episodes": [0, 2, 1], "new": [np.nan, np.nan, 3]}
    table = {name: x.tolist() for name, x in read_metrics(tmp_path).items()}
    np.testing.assert_equal(table, expected | {"episode_return": [np.nan, 1.5, 0.25]})


def test_a_column_of_notes_is_kept(tmp_path):
    (path := tmp_path / "metrics.csv").write_text("steps,episodes,Notes\n8,1,\n16,2,looks fine")
    MetricsFiles(tmp_path, steps=16).append([{"steps": 24, "episodes": 3}])
    assert path.read_text() == "steps,episodes,Notes\n8,1,\n16,2,looks fine\n24,3,\n"
    assert list(read_metrics(tmp_path)) == ["steps", "episodes"]


def test_a_seed_that_ended_no_episode_in_a_row_draws_no_drop(tmp_path):
    with claim(tmp_path):
        for seed, returns in enumerate([[np.nan, 100, np.nan, 120, np.nan], [1, 2, 3, 4, 5]]):
            MetricsFiles(folder.seed_folder(tmp_path, seed)).append(
                [
                    {"steps": 8 * i, "episodes": int(x > 0), "episode_return": x}
                    for i, x in enumerate(returns)
                ]
            )
    steps, curves = learning_curves(tmp_path)
    assert steps.tolist() == [8, 16, 24, 32]
    assert curves.tolist() == [[100, 110, 120, 120], [2, 3, 4, 5]]


def test_a_damaged_entry_of_the_compilation_cache_is_written_again(tmp_path):
    script = """
import os, pathlib, jax
from jaxrl_assist.cli.cache import use_compilation_cache
use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def double(x):
    return 2 * x
for _ in range(2):
    jax.clear_caches()
    assert jax.jit(double)(1.0) == 2
    (entry,) = pathlib.Path(os.environ["XDG_CACHE_HOME"]).glob("*/jit_double-*-cache")
    assert entry.stat().st_size > 100
    os.truncate(entry, 100)
"""
    env = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    env["XDG_CACHE_HOME"] = str(tmp_path)
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "Error reading" not in done.stderr
