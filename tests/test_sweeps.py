import csv
import json

import jax
import numpy as np
import pytest
from PIL import Image

import jaxrl_assist as ja
from jaxrl_assist import blocks
from jaxrl_assist.cli import main
from jaxrl_assist.sweeps.job import Job
from jaxrl_assist.sweeps.progress import FinishedRuns, claim_sweep
from jaxrl_assist.sweeps.space import settings_of

QUICK = {"episodes": 30}
TINY_DQN = ja.DQNConfig(
    hidden=(), batch_size=16, buffer_size=512, learning_starts=32, rollout_steps=32, gamma=0.1
)


@pytest.fixture
def compiles():
    """The names of the programs that XLA compiles."""
    names = []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_grid_compiles_once_and_does_not_depend_on_its_blocks(compiles):
    space = {"learning_rate": [0.0, 0.8], "discount": [0.1, 0.5], "epsilon_decay": [0.1, 0.2]}
    result = ja.sweep("q-learning", "drinking", space, seeds=9, seed=5, config=QUICK)
    assert compiles.count("jit(block)") == 1
    table = result.table
    assert table["seed"].tolist() == list(range(5, 14)) * 8
    np.testing.assert_array_equal(table["optimal"], table["learning_rate"] > 0)
    np.testing.assert_allclose(table["value"][36:], 1 / (1 - table["discount"][36:]), rtol=1e-4)
    assert result.best().items() >= {"learning_rate": 0.8, "discount": 0.5}.items()
    singly = ja.sweep(
        "q-learning", "drinking", space, seeds=9, seed=5, config=QUICK, memory_gb=1e-9
    )
    np.testing.assert_array_equal(singly.table["training_return"], table["training_return"])


def test_the_optimistic_start_follows_the_discount_unless_it_is_set():
    def returns(space, config=None, **options):
        result = ja.sweep(
            "q-learning", "drinking", space, config=QUICK | (config or {}), env_options=options
        )
        return result.table["training_return"].tolist()

    varied, zero = {"discount": [0.75]}, {"initial_value": 0.0}
    assert returns(varied, reward=2.0) == returns({}, discount=0.75, reward=2.0)
    assert returns(varied, zero) == returns({}, zero, discount=0.75) != returns(varied)


def test_a_sweep_holds_its_folder_and_keeps_its_results(tmp_path, monkeypatch, capfd):
    out = tmp_path / "out"
    words = ["sweep", "q-learning", "drinking", "--episodes", "30", "--out", str(out)]

    def disturbed(*args, **options):
        monkeypatch.undo()
        assert main(words) != 0 and "another process" in capfd.readouterr().err
        assert main([*words, "--resume"]) != 0 and "another process" in capfd.readouterr().err
        (out / "runs.csv").write_text("mine")
        return Job.run(*args, **options)

    monkeypatch.setattr(Job, "run", disturbed)
    assert main(words) == 0
    assert (out / "runs.csv").read_text() == "mine"
    (rescued,) = tmp_path.glob("*-rescued/runs.csv")
    assert len(rescued.read_text().splitlines()) == 5


def test_an_interrupted_sweep_resumes_with_the_runs_that_are_left(tmp_path, monkeypatch):
    def search(rates=(0.1, 0.8), **options):
        space = {"learning_rate": rates, "discount": [0.5]}
        return ja.sweep("q-learning", "drinking", space, config=QUICK, memory_gb=1e-9, **options)

    add, added, stopped, out = FinishedRuns.add, [], set(), tmp_path / "out"

    def counted(finished, indices, scores):
        if finished not in stopped:  # a block of the interrupted sweep may still be ending
            added.extend(indices)
            add(finished, indices, scores)

    def interrupted(finished, indices, scores):
        if indices[0] >= 3:
            stopped.add(finished)
            raise KeyboardInterrupt
        add(finished, indices, scores)

    with pytest.raises(ValueError, match="discount"):
        ja.sweep("q-learning", "drinking", {"discount": [2]}, out=out)
    assert not out.exists()
    whole = search()
    monkeypatch.setattr(FinishedRuns, "add", interrupted)
    with pytest.raises(KeyboardInterrupt):
        search(out=out)
    for change, words in (({"rates": [0.1, 0.7]}, "list of learning_rate"), ({"seed": 1}, "seeds")):
        with pytest.raises(ValueError, match=f"cannot resume.*its {words}"):
            search(out=out, resume=True, **change)
    monkeypatch.setattr(FinishedRuns, "add", counted)
    for _ in range(2):  # the second time there is nothing to do
        np.testing.assert_equal(search(out=out, resume=True).table, whole.table)
        assert sorted(added) == [3, 4, 5, 6, 7]
    assert len((out / "runs.csv").read_text().splitlines()) == 9
    assert list(tmp_path.iterdir()) == [out]
    min(out.glob("finished/*")).write_bytes(b"PK")
    with pytest.raises(ValueError, match="damaged"):
        search(out=out, resume=True)


def test_a_block_that_ends_after_its_sweep_was_dropped_leaves_no_folder(tmp_path):
    with (
        pytest.raises(KeyboardInterrupt),
        claim_sweep(2, tmp_path / "out", False, dict) as finished,
    ):
        raise KeyboardInterrupt
    finished.add(np.arange(1), {"value": np.ones(1)})
    assert not any(tmp_path.iterdir())


def test_the_heat_map_tells_discounts_near_one_apart():
    ones = np.ones(2)
    table = {"gamma": np.array([0.9995, 0.9999]), "seed": ones, "value": ones, "steps": ones}
    axes = ja.Sweep(("gamma",), 1, "value", table).heat_map().axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0.9995", "0.9999"]


def test_the_command_searches_at_random_over_floats_and_sizes(tmp_path, capfd):
    words = "sweep sarsa gymnasium/FrozenLake-v1 --samples 20 --seeds 2 --episodes 50 --json"
    vary = ["--vary", "learning-rate=0.01:1:log", "--vary", "episode_length=1,30"]
    assert main([*words.split(), *vary, "--out", str(tmp_path)]) == 0
    summary = json.loads(capfd.readouterr().out)
    assert [row["value"] for row in summary] == sorted((r["value"] for r in summary), reverse=True)
    runs = list(csv.DictReader((tmp_path / "runs.csv").open()))
    assert len(runs) == 40 and len({row["learning_rate"] for row in runs}) == 20
    assert all((float(row["steps"]) == 50) == (row["episode_length"] == "1") for row in runs)
    assert Image.open(tmp_path / "heat_map.png").width > 500


def test_a_deep_run_is_the_one_that_train_gives_and_divergence_ranks_last(compiles):
    env = ja.make("drinking", num_envs=4, levels=2, episode_length=10)
    config = TINY_DQN.replace(schedule="linear")
    agent, space = ja.dqn(env, config), {"learning_rate": [1e38, 1e-9, 0.05]}
    result = ja.sweep(lambda *_: agent, env, space, seeds=2, config=config, steps=500)
    assert compiles.count("jit(chunks)") == 1 and max(map(compiles.count, compiles)) < 3
    summary = result.summary()
    assert [row["learning_rate"] for row in summary] == [0.05, 1e-9, 1e38]
    assert [row["diverged"] for row in summary] == [0, 0, 1]
    assert (summary[0]["mean_return"], summary[0]["steps"]) == (10, 512)
    cells = result.heat_map().axes[0].images[0].get_array()
    assert cells.tolist() == [[summary[1]["mean_return"], 10, None]]
    swept = ja.sweep(lambda *_: agent, env, {}, seeds=1, seed=3, config=config, steps=500)
    trained = ja.train(agent, 500, seed=3, progress=False).policy()
    assert swept.table["mean_return"][0] == ja.evaluate(trained, env, 20).mean_return


def test_runs_on_a_bridge_take_turns_with_its_simulators():
    result = ja.sweep(
        "dqn",
        "gymnasium/CartPole-v1",
        {"learning_rate": [1e-3, 1e-2, 1e38]},
        seeds=1,
        config=TINY_DQN,
        env_options={"num_envs": 2, "workers": 0, "runs": 2},
        steps=128,
        eval_episodes=2,
    )
    assert result.table["diverged"].tolist() == [False, False, True]
    assert (result.table["mean_return"][:2] >= 8).all()


def test_ranges_keep_their_bounds_and_types():
    space = {"gamma": ja.Range(1e-4, 1, log=True), "n_steps": ja.Range(1, 3), "hidden": [[4], [8]]}
    drawn = settings_of(space, TINY_DQN, 1000, seeds=1, seed=0)
    assert drawn["gamma"].min() >= 1e-4 and 0.005 < np.median(drawn["gamma"]) < 0.02
    assert set(drawn["n_steps"]) == {1, 2, 3} and set(drawn["hidden"]) == {(4,), (8,)}


@pytest.mark.parametrize(("runs", "most"), [(1, 9), (7, 2), (1000, 64), (1000, 1)])
def test_blocks_are_equal_within_the_limit_and_cover_each_run_once(runs, most):
    sizes, size = set(), blocks.plan(runs, most)
    doubled = blocks.in_blocks(lambda x: sizes.add(len(x)) or 2 * x, np.arange(runs), size)
    assert sizes == {size} and size <= most and doubled.tolist() == list(range(0, 2 * runs, 2))


@pytest.mark.parametrize(
    ("algorithm", "space", "options", "message"),
    [
        ("a2c", {}, {}, "choose from .*sarsa"),
        ("sarsa", {"gamma": [0.5]}, {}, "has no 'gamma'"),
        ("sarsa", {"learning_rate": [0.5, 2]}, {}, "learning_rate must be"),
        ("sarsa", {"learning_rate": 0.5}, {}, "needs a list"),
        ("sarsa", {"learning_rate": [0.5, 0.5]}, {}, "twice"),
        ("sarsa", {"learning_rate": ja.Range(0, 1)}, {}, "needs `samples`"),
        ("sarsa", {"discount": [2]}, {}, "discount"),
        ("sarsa", {"discount": [0.5, 1]}, {}, "discount must be at least 0 and under 1"),
        ("sarsa", {"episodes": [5]}, {"config": QUICK}, "both fixed and varied"),
        ("sarsa", {"episodes": range(1, 300)}, {}, "compiles anew"),
        ("sarsa", {}, {"steps": 5}, "counts episodes"),
        ("sarsa", {}, {"samples": 10**9}, "a sweep takes"),
        ("dqn", {"loss": ja.Range(0, 1)}, {"samples": 2}, "not a number"),
        ("dqn", {}, {"config": ja.PPOConfig()}, "must be a DQNConfig"),
        ("ppo", {"initial_log_std": [0.0, 1.0]}, {}, "no effect, as the actions are discrete"),
        ("dqn", {}, {"steps": 0}, "steps must be"),
    ],
)
def test_a_bad_search_is_refused_before_it_starts(algorithm, space, options, message):
    with pytest.raises(ValueError, match=message):
        ja.sweep(algorithm, "drinking", space, **options)
