import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image

import jaxrl_assist as ja
from jaxrl_assist.cli import COMMANDS, main
from jaxrl_assist.files import csv_text
from tests.faulty import COUNTER
from tests.probes import Match

ENV = f"gymnasium/{COUNTER}"
TINY = "--hidden 8 --rollout-steps 10 --epochs 2 --minibatches 1 --num-envs 4 --workers 0"


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture
def command(capfd):
    def call(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return call


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "counter"
    line = f"train ppo {ENV} --steps 2e3 --seeds 2 --learning-rate 0.03 {TINY} --out {out} --json"
    options = ["--env-option", "length=4", "--env-option", 'info_keys=["success","force_on_human"]']
    result = json.loads(python("-m", "jaxrl_assist", *line.split(), *options))
    assert result["steps"] == 2000
    assert result["worker_restarts"] == 0
    assert min(result["steps_per_second"], result["compile_seconds"]) > 0
    return out


def test_eval_plays_each_seed_in_the_stored_environment(run, command):
    result = command(f"eval {run} --episodes 3 --workers 0")
    assert len(result["returns"]) == 6
    assert result["mean_return"] == pytest.approx(np.mean(result["returns"]))
    assert result["mean_return"] > 3.5  # an untrained policy scores 2
    assert (result["mean_length"], result["success_rate"], result["peak_force"]) == (4, 1, 4)


def test_resume_needs_no_flags_again_and_refuses_changed_ones(run, command, capfd):
    assert main(f"train ppo {ENV} --out {run} --resume --gamma 0.5".split()) == 1
    assert "its gamma is 0.99, not 0.5" in capfd.readouterr().err
    assert command(f"train ppo {ENV} --out {run} --resume --steps 2400")["steps"] == 2400


def test_fine_tuning_keeps_the_stored_sizes_and_discount(command, tmp_path):
    line = f"train ppo {ENV} --steps 40 {TINY}"
    command(f"{line} --gamma 0.5 --episodic --out {tmp_path}/first")
    command(f"{line.replace('--hidden 8', '')} --init {tmp_path}/first --out {tmp_path}/tuned")
    config = json.loads((tmp_path / "tuned/run.json").read_text())["config"]
    assert (config["hidden"], config["gamma"], config["episodic"]) == ([8], 0.5, True)


def test_sigterm_saves_a_background_job(tmp_path):
    line = f"train ppo {ENV} --steps 1e9 {TINY} --out {tmp_path}"
    deaf = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]  # to SIGINT, as a script's `&` makes a job
    command = [*deaf, sys.executable, "-m", "jaxrl_assist", *line.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        try:
            assert any("return=" in text for text in job.stderr)
        finally:
            job.terminate()
        assert "--resume" in job.stderr.read()
        assert job.wait(120) == 130
    assert np.load(tmp_path / "seed-0/checkpoint.npz")["state/iteration"] > 0


def test_plot_and_render_write_pictures(run, command):
    assert Image.open(command(f"plot {run}")["out"]).format == "PNG"
    result = command(f"render {run} --run-seed 1")
    assert Image.open(result["out"]).n_frames == result["frames"] == 4


def test_an_export_acts_the_same_in_a_new_process_with_numpy_alone(run, command, tmp_path):
    command(f"export {run} --out {tmp_path}")
    script = """
import sys, numpy_policy
print(numpy_policy.load("policy.npz")([[300, 0], [-9000, 2]])[0].tolist())
assert not any(name.startswith(("jax", "flax", "gym")) for name in sys.modules)
"""
    expected, _ = ja.load_policy(run)(np.float32([[300, 0], [-9000, 2]]))
    np.testing.assert_allclose(json.loads(python("-c", script, cwd=tmp_path)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train ppo Feeding-Baxter", "no environment is named"),
        ("train ppo assistive-gym/FeedingBaxter", "did you mean assistive-gym/FeedingBaxter-v1?"),
        ("train ppo gymnasium/Cartpole-v1", "Did you mean: `CartPole`"),
        ("train trpo drinking", "invalid choice"),
        ("train ppo drinking --minibatches 7 --num-envs 4 --rollout-steps 8", "must divide"),
        ("train ppo drinking --gamma 1.5", "gamma must be a number, from 0 to 1"),
        ("train ppo drinking --steps 1.5", "invalid count"),
        ("train ppo drinking --seeds 0", "seeds"),
        ("train ppo drinking --fidelity fast", "fidelity"),
        ("train ppo drinking --env-option runs=2", "follows from the number of seeds"),
        ("train ppo drinking --env-option num_envs=2.5", "whole number"),
        ("train ppo drinking --num-envs 2 --env-option num_envs=3", "given twice"),
        ("train ppo gymnax/Pendulum-v1 --env-option g=abc", "like 10.0 for g"),
        ("train ppo drinking --initial-log-std=-1", "the actions are discrete"),
        (f"train ppo {ENV} --workers 0 --init {{run}} --initial-log-std=-3", "--init keeps"),
        ("train dqn drinking --schedule constant --schedule-steps 9", "would have no effect"),
        ("train ppo drinking --checkpoint-seconds nan", "checkpoint_seconds"),
        ("train ppo drinking --wrapper Noise", "one of ActionDelay"),
        ("train ppo drinking --wrapper FrameStack size=2", "cannot take its options"),
        ("train ppo absent:Chair", "put that folder on PYTHONPATH"),
        ("sweep sarsa drinking --eval-episodes 5", "no eval_episodes"),
        ("sweep sarsa drinking --ray-option num_cpus=2", "need `ray`"),
        ("eval {run} --env opensim/Arm-v1 --env-option reward=distance", "drop reward"),
        ("train ppo drinking --out {run}", "holds a run already"),
        ("train dqn drinking --out {run} --resume", "holds a run of ppo"),
        ("eval {run}/nowhere", "is not a run"),
        ("eval {run} --run-seed 7", "seeds 0 to 1, not 7"),
        ("eval {run} --env gymnasium/CartPole-v1 --workers 0", "[(4,)]; it was trained on"),
        ("eval {run}/seed-0 --run-seed 1", "is a single policy"),
        ("train ppo gymnasium/absent:Chair-v0", "put its folder on PYTHONPATH"),
        ("eval {run}/run.json", "not written by jaxrl-assist"),
        ("plot {run} --metric reward", "no metric 'reward'"),
        ("plot {run} --out {run}/run.json", "exists already"),
        ("render {run} --out {run}/clip.avi", "must end in one of"),
        ("export {run} --out {run}", "exists already"),
    ],
)
def test_mistakes_get_one_line(line, words, run, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        assert main(line.format(run=run).split()) == 1
    except SystemExit as stop:
        assert stop.code == 2
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert words in err
    assert not any(tmp_path.iterdir())


def test_slips_in_python_name_their_remedy():
    world = gymnasium.make("CartPole-v1")
    for slip, remedy in [
        (lambda: ja.make(world), "the class or function"),
        (lambda: ja.ppo(world), "`make` builds one"),
        (lambda: ja.sac(Match(discrete=False)), "`Batched` from a task"),
        (lambda: ja.td3(ja.make("drinking"), ja.DDPGConfig()), "needs a TD3Config"),
        (lambda: ja.evaluate("runs/feeding", ja.make("drinking")), "load_policy"),
    ]:
        with pytest.raises(ValueError, match=remedy):
            slip()


@pytest.mark.parametrize(
    ("error", "words"),
    [(KeyError("x"), "KeyError: 'x' (--debug"), (RuntimeError("RESOURCE_EXHAUSTED\n!"), "memory")],
)
def test_any_other_error_gets_one_line(error, words, monkeypatch, capfd):
    def fail(args):
        raise error

    monkeypatch.setattr("jaxrl_assist.cli.envs.run", fail)
    assert main(["envs"]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert words in line


def test_a_name_cannot_hide_a_built_in_one():
    for name in ("drinking", "native/Mine", "two words"):
        with pytest.raises(ValueError, match="name"):
            ja.register(name, print)


def test_envs_lists_and_filters(command):
    assert len(command("envs assistive-gym/")) == 58
    assert {"name": "drinking", "runs_in": "JAX"} in command("envs")


def test_doctor_reports_what_is_missing_and_goes_on(command, monkeypatch):
    monkeypatch.delenv("ASSISTIVE_GYM_PATH", raising=False)
    rows = {row["check"]: row for row in command("doctor")}
    assert rows["workers"]["ok"]
    assert not rows["assistive-gym"]["ok"]
    assert "ASSISTIVE_GYM_PATH" in rows["assistive-gym"]["detail"]


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from jaxrl_assist.cli import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
print([name for name in ("jax", "gymnasium", "matplotlib") if name in sys.modules])
"""
    assert python("-c", script).endswith("\n[]\n")


def test_text_in_a_table_stays_text():
    assert csv_text([["=1+1", "a,b", -1.5]]) == '\'=1+1,"a,b",-1.5\n'
