"""Each page's Python blocks and `jaxrl-assist` commands run, in order, in an empty folder."""

import inspect
import os
import re
import shlex
from pathlib import Path

import pytest

import jaxrl_assist as ja
from jaxrl_assist import api, drinking, tabular
from jaxrl_assist.algorithms import CONFIGS
from jaxrl_assist.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Flags that cut a command short. The last of a repeated flag counts.
BRIEFLY = {
    "plot": "--metric value_loss",
    "train": "--steps 1",
    "eval": "--episodes 2",
    "render": "--seconds 0.2",
    **{f"sweep {name}": "--steps 1 --seeds 1 --eval-episodes 1" for name in CONFIGS},
}
# These would wait for ever, or need another machine. They are parsed and no more.
ELSEWHERE = re.compile(r"^serve |--ray\b|\b(ray|server)=")


def named(path):
    return str(path.relative_to(ROOT))


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    for words in (shlex.split(line, comments=True) for line in lines):
        if words[:1] == ["jaxrl-assist"]:
            cut = BRIEFLY.get(words[1]) or BRIEFLY.get(" ".join(words[1:3]), "")
            yield words[1:] + cut.split()


def needs_a_checkout(text):
    return "assistive-gym/" in text and "ASSISTIVE_GYM_PATH" not in os.environ


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=named)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    train, names, left_out = ja.train, {}, []
    monkeypatch.setattr(api, "train", lambda agent, steps, **options: train(agent, 1, **options))
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            if needs_a_checkout(block):
                left_out.append(block)
            else:
                exec(compile(block, named(page), "exec"), names)
            continue
        for words in commands(block):
            if needs_a_checkout(" ".join(words)) or any(f"--out {words[1]}" in x for x in left_out):
                left_out.append(" ".join(words))
                continue
            with monkeypatch.context() as patch:
                if ELSEWHERE.search(" ".join(words)):
                    patch.setattr(f"jaxrl_assist.cli.{words[0]}.run", lambda args: {})
                assert main([*words, "--debug"]) == 0
    if left_out:
        pytest.skip(f"the rest ran, but {len(left_out)} need a checkout: set ASSISTIVE_GYM_PATH")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=named)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    ("title", "module"), [("ja", api), ("tabular", tabular), ("drinking", drinking)]
)
def test_the_reference_gives_every_public_name_with_its_arguments(title, module):
    text = (ROOT / "docs/api.md").read_text()
    for name in module.__all__:
        entry = re.search(rf"`{title}\.{name}(?:\((.*?)\))?`", text)
        assert entry, f"{title}.{name} is missing"
        if entry[1] is not None:
            given = re.findall(r"(?:^|, )\**(\w+)", entry[1])
            assert given == list(inspect.signature(getattr(module, name)).parameters), name


def test_the_reference_gives_every_command():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in COMMANDS if f"`jaxrl-assist {name}" not in text] == []
