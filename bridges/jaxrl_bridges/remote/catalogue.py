"""The environments that a server offers, and the options that its clients may set and see."""

import json
import math
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from jaxrl_bridges import assistive_gym, opensim
from jaxrl_bridges.recipe import Recipe
from jaxrl_bridges.remote.http_protocol import Refusal

# What clients may choose, by the start of an environment's id. Other options may name a file, a
# module or another task.
OPEN_OPTIONS = {
    assistive_gym.NAMES: ("fidelity",),
    opensim.NAMES: (
        *("fidelity", "planar", "prosthetic", "action_repeat", "observation", "features"),
        *("reward", "reward_scale", "gait", "gait_weight", "gait_aspect", "gamma"),
    ),
}
ONLY_VALUES = {"gait": (None, "synthetic")}  # any other gait is a file
NEVER_OPEN = re.compile(r"(.*_)?(path|file|filename|dir|directory|folder|module)s?|id|name|task")
# The values of these options are never shown to clients, whatever they look like.
SECRET = re.compile(r".*(token|secret|pass(w|phrase)|credential).*|(.*_)?(key|auth|pin)")
WORD = re.compile(r"[\w-]{1,64}", re.ASCII)


class Catalogue:
    """What a server offers.

    Args:
        names: the Gymnasium ids that clients may ask for.
        fixed: options that every simulator is built with.
        opened: names of options that clients may set, besides those of `OPEN_OPTIONS`.

    Attributes:
        options: for each id, the names that clients may set.
        public: those of `fixed` that clients are shown.
        private: the names of the others, which may be paths or secrets.
    """

    def __init__(
        self, names: Collection[str], fixed: Mapping[str, Any], opened: Collection[str] = ()
    ) -> None:
        if closed := [name for name in opened if NEVER_OPEN.fullmatch(name)]:
            raise ValueError(f"clients may not choose {closed[0]}: set it on the server")
        if both := [name for name in opened if name in fixed]:
            raise ValueError(f"{both[0]} cannot be both fixed on the server and open to clients")
        self._recipes = {name: Recipe.of(name, dict(fixed)) for name in names}
        shown = {key: value for key, value in fixed.items() if _can_be_shown(key, value)}
        self.public: dict[str, Any] = json.loads(json.dumps(shown))
        self.private = sorted(set(fixed) - set(shown) - {"path"})  # any checkout is the same task
        self.options: dict[str, list[str]] = {}
        for name in names:
            usual = ["max_episode_steps"]
            usual += [x for family, xs in OPEN_OPTIONS.items() if name in family for x in xs]
            # `eval` counts on choosing these.
            if taken := [x for x in usual if x in fixed and x not in ONLY_VALUES]:
                raise ValueError(f"{taken[0]} is for each client to choose")
            self.options[name] = sorted({*usual, *opened} - set(fixed))

    def recipe(self, name: Any, options: Any) -> Recipe:
        """The recipe for a client's untrusted `name` and `options`, or else a Refusal."""
        if not isinstance(name, str) or name not in self._recipes:
            raise Refusal(404, f"this server offers only {', '.join(self._recipes)}")
        if not isinstance(options, dict):
            raise ValueError("options must be a JSON object")
        # A resumed run asks for the server's own values, which it has recorded.
        options = {key: x for key, x in options.items() if (key, x) not in self.public.items()}
        for key, value in options.items():
            if key in self.public:
                raise Refusal(403, f"this server fixes {key} at {self.public[key]!r}")
            if key not in (allowed := self.options[name]):
                raise Refusal(403, f"clients may set {', '.join(allowed)}, but not {key[:64]!r}")
            if key in ONLY_VALUES and value not in ONLY_VALUES[key]:
                raise Refusal(403, f"clients may set {key} only to {ONLY_VALUES[key][-1]!r}")
            if not _plain(value):
                raise Refusal(403, f"{key} must be a finite number, true, false, null or one word")
        own = self._recipes[name]
        return Recipe(own.source, own.options | options)


def _can_be_shown(key: str, value: Any) -> bool:
    """Whether an option is neither a path nor a secret, by its name and by its value."""
    if NEVER_OPEN.fullmatch(key.lower()) or SECRET.fullmatch(key.lower()):
        return False
    if isinstance(value, dict):
        return all(isinstance(k, str) and _can_be_shown(k, x) for k, x in value.items())
    if isinstance(value, list | tuple):
        return all(_can_be_shown(key, x) for x in value)
    return _plain(value) and not (isinstance(value, str) and os.path.exists(value))


def _plain(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return bool(WORD.fullmatch(value)) if type(value) is str else isinstance(value, int | None)
