"""A contestant in a process of its own, which sleeps between its turns."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
CONTESTANT = ("-m", __package__)  # Python's arguments, before the case and the name


class Process:
    """Returns once the contestant has compiled. `facts` holds what a row says of it.

    Args:
        checkout: whose packages and benchmarks it imports.
    """

    def __init__(
        self, case: str, name: str, checkout: Path = ROOT, script: Any = CONTESTANT
    ) -> None:
        self.case, self.name = case, name
        self.rates: list[float] = []
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        packages = checkout, checkout / "algorithms", checkout / "bridges"
        self._child: Any = subprocess.Popen(
            [sys.executable, *script, case, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=checkout,
            env=_environment() | {"PYTHONPATH": os.pathsep.join(map(str, packages))},
        )
        try:
            self.facts = self._reply()
        except BaseException:
            self.close()
            raise

    def take_turn(self, seconds: float) -> None:
        os.write(self._child.stdin.fileno(), f"{seconds}\n".encode())
        self.facts |= self._reply()
        self.rates.append(self.facts.pop("rate"))

    def close(self) -> None:
        self._child.kill()
        self._child.communicate()
        self._log.close()

    def _reply(self) -> dict[str, Any]:
        if line := self._child.stdout.readline():
            return json.loads(line)
        status = self._child.wait()
        self._log.seek(0)
        raise ChildProcessError(
            f"{self.name} failed on {self.case}, with status {status}\n{self._log.read()[-2000:]}"
        )


def has_accelerator() -> bool:
    """Asks another process, so that this one holds nothing on the device."""
    command = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    done = subprocess.run(command, capture_output=True, text=True, env=_environment())
    return done.stdout.split()[-1:] not in ([], ["cpu"])


def _environment() -> dict[str, str]:
    """Contestants compile afresh, and share the memory of a GPU."""
    kept = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    return kept | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
