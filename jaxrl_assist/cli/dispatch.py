"""Runs one of several commands, importing only the module of the one that was chosen.

A command is a module with `configure(parser, argv)`, which adds its flags, and `run(args)`,
which returns its result: a dictionary, or a list of dictionaries that are the rows of a table.
A long table may be any other iterable of rows, which is printed without being held in memory.
"""

import argparse
import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from jaxrl_assist.cli.output import formatted
from jaxrl_assist.interrupts import reliable_interrupts


class Parser(argparse.ArgumentParser):
    """Gives one-line errors, and `--json` and `--debug` at every level of subcommand."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        for flag, text in (
            ("--json", "print the result as one JSON value"),
            ("--debug", "show the traceback of an error"),
        ):
            self.add_argument(flag, action="store_true", default=argparse.SUPPRESS, help=text)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def dispatch(
    prog: str, package: str, commands: Mapping[str, str], argv: Sequence[str] | None = None
) -> int:
    """Run the module of `package` that `argv` names. `commands` maps names to summaries."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = Parser(prog=prog)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: subparsers.add_parser(name, help=summary, description=summary)
        for name, summary in commands.items()
    }
    logging.basicConfig(format="%(message)s")
    logging.getLogger("jaxrl_assist").setLevel(logging.INFO)
    try:
        # A cluster's request to stop saves the work as Ctrl-C does.
        with reliable_interrupts(terminate=True):
            chosen = next((word for word in argv if not word.startswith("-")), "")
            if chosen in commands:
                module = importlib.import_module(f"{package}.{chosen}")
                module.configure(parsers[chosen], argv[argv.index(chosen) + 1 :])
            args = parser.parse_args(argv)
            with _stdout_to_stderr():
                result = module.run(args)
    except KeyboardInterrupt:
        print(f"{prog}: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if "--debug" in argv:
            raise
        print(f"{prog}: error: {_explained(error)}", file=sys.stderr)
        return 1
    try:
        sys.stdout.writelines(formatted(result, as_json="json" in args))
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return 0


def _explained(error: Exception) -> str:
    """The message of an error that we raise on purpose; one line about any other."""
    first_line = str(error).partition("\n")[0]
    if any(sign in first_line for sign in ("RESOURCE_EXHAUSTED", "Out of memory", "bad_alloc")):
        return f"out of memory: use fewer environments or seeds, or smaller sizes ({first_line})"
    if isinstance(error, ValueError | OSError | ImportError | FloatingPointError | MemoryError):
        return str(error) or type(error).__name__
    return f"{type(error).__name__}: {first_line} (--debug shows where)"


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep standard output for the result: simulators print to it, from C too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
