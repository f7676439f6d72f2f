"""Picking cases and sizes on the command line."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase


def add_count(parser: ArgumentParser, flag: str, default: int, text: str, least: int = 1) -> None:
    """A flag that takes a whole number of `least` or more."""

    def count(word: str) -> int:
        # Not at the top: it loads NumPy, and a child's peak memory is never below its parent's.
        from jaxrl_assist.cli import flags

        if (number := flags.count(word)) < least:
            raise ArgumentTypeError(f"must be at least {least}")
        return number

    parser.add_argument(flag, type=count, default=default, help=f"{text} ({default:,})")


def add_patterns(
    parser: ArgumentParser, flag: str, names: Collection[str], default: Sequence[str] = ("*",)
) -> None:
    """A flag that takes the patterns for `choose`."""
    text = f"of {', '.join(names)} ({' '.join(default)})"
    parser.add_argument(flag, nargs="+", default=default, metavar="PATTERN", help=text)


def choose(kind: str, names: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Those of `names` that match a shell pattern. Every pattern must match something."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(f"no {kind} matches {pattern!r}: choose from {', '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
