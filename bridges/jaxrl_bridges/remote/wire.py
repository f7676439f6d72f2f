"""Commands as messages that carry their own actions and rows, for workers on another machine.

A message is a command's code and a payload; docs/scale.md gives the bytes. There a worker has a
table of its own, whose rows count from 0.
"""

import dataclasses
import json
from typing import Any

import numpy as np

from jaxrl_bridges.workers.simulators import (
    ATTACH,
    DESCRIBE,
    RESET,
    STEP,
    STEP_ONLY,
    attach_command,
)
from jaxrl_bridges.workers.table import Layout, open_table

MAX_TABLE_BYTES = 1 << 28  # of one worker
MAX_INFO_KEYS = 1024
SIZES = ("simulators", "observation_size", "action_size")
NUMBER = np.dtype("<f4")


def _record(code: bytes, layout: Layout) -> np.dtype:
    actions = 0 if code == RESET else layout.action.stop - layout.action.start
    return np.dtype([("simulator", "<i8"), ("seed", "<i8"), ("action", NUMBER, (actions,))])


class PoolEnd:
    """Turns a pool's commands into messages, and puts the answers in the pool's table."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._table: np.ndarray | None = None

    def message(self, command: bytes, first: int) -> bytes:
        """Turn `command` into a message for the worker whose first simulator is in row `first`."""
        code, payload = command[:1], command[1:]
        if code == DESCRIBE:
            return command
        if code == ATTACH:
            return code + self._attach(**json.loads(payload))
        assert self._table is not None
        rows, seeds = np.frombuffer(payload, np.int64).reshape(-1, 2).T
        records = np.empty(len(rows), _record(code, self._layout))
        records["simulator"], records["seed"] = rows - first, seeds
        if code != RESET:
            records["action"] = self._table[rows, self._layout.action]
        return code + records.tobytes()

    def take(self, command: bytes, answer: bytes) -> bytes:
        """Return the reply that a local worker would give. A broken answer is a ValueError."""
        if command.startswith((DESCRIBE, ATTACH)):
            return answer
        assert self._table is not None
        rows, info = np.frombuffer(command[1:], np.int64)[::2], self._layout.info
        if len(answer) != (wanted := NUMBER.itemsize * len(rows) * info.stop):
            raise ValueError(f"its answer has {len(answer)} bytes, not {wanted}")
        results = np.frombuffer(answer, NUMBER).reshape(len(rows), -1)
        if not np.isfinite(results[:, : info.start]).all():
            raise ValueError("its answer holds a NaN or infinite observation or reward")
        self._table[rows, : info.stop] = results
        return b""

    def _attach(self, rows: int, layout: dict[str, Any], own: list[int]) -> bytes:
        if self._table is None:
            self._layout = Layout(**layout)
            self._table = open_table(self._descriptor, rows, self._layout)
        spans = (slice(*own), self._layout.obs, self._layout.action)
        sizes = {name: span.stop - span.start for name, span in zip(SIZES, spans, strict=True)}
        return json.dumps(sizes | {"info_keys": self._layout.info_keys}).encode()


@dataclasses.dataclass(frozen=True)
class CheckedMessage:
    """A message that `WorkerEnd.check` has accepted, in the form that `begin` and `answer` take."""

    command: bytes
    simulators: int  # that the worker holds once it has executed
    layout: Layout | None = None  # of an attachment
    records: np.ndarray | None = None  # of a reset or a step


class WorkerEnd:
    """Turns messages back into commands on the table `descriptor`. It trusts no message."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._layout: Layout | None = None
        self._playing = np.zeros(0, bool)  # which simulators have been reset

    def check(self, message: bytes) -> CheckedMessage:
        """Raise ValueError if `message` cannot be executed now. This changes nothing."""
        code, payload = message[:1], message[1:]
        if code not in (DESCRIBE, ATTACH, RESET, STEP, STEP_ONLY):
            raise ValueError("a message starts with d, a, r, s or o")
        if (code in (DESCRIBE, ATTACH)) != (self._layout is None):
            raise ValueError("describe comes first if at all, then one attach, then the rest")
        if self._layout is not None:
            records = self._records(code, payload, self._layout)
            pairs = np.array([records["simulator"], records["seed"]], np.int64).T
            return CheckedMessage(code + pairs.tobytes(), len(self._playing), records=records)
        if code == ATTACH:
            count, layout = _shape(payload)
            return CheckedMessage(attach_command(count, layout, (0, count)), count, layout)
        if payload:
            raise ValueError("describe takes no payload")
        return CheckedMessage(code, 1)

    def begin(self, checked: CheckedMessage) -> bytes:
        """Prepare the table, and return the command for the simulators."""
        if checked.layout:
            self._layout, self._playing = checked.layout, np.zeros(checked.simulators, bool)
            self._table = open_table(self._descriptor, checked.simulators, checked.layout)
        elif self._layout and checked.records is not None:
            rows = checked.records["simulator"]
            self._playing[rows] = True
            if not checked.command.startswith(RESET):
                self._table[rows, self._layout.action] = checked.records["action"]
        return checked.command

    def answer(self, checked: CheckedMessage, reply: bytes) -> bytes:
        if self._layout is None or checked.records is None:
            return reply
        results = self._table[checked.records["simulator"], : self._layout.info.stop]
        return results.astype(NUMBER, copy=False).tobytes()

    def _records(self, code: bytes, payload: bytes, layout: Layout) -> np.ndarray:
        record, count = _record(code, layout), len(self._playing)
        if not payload or len(payload) % record.itemsize:
            raise ValueError(f"need records of {record.itemsize} bytes, got {len(payload)} bytes")
        records = np.frombuffer(payload, record)
        rows = records["simulator"].tolist()
        if len(set(rows)) < len(rows) or min(rows) < 0 or max(rows) >= count:
            raise ValueError(f"name each simulator at most once, from 0 to {count - 1}")
        if records["seed"].min() < 0 or not np.isfinite(records["action"]).all():
            raise ValueError("seeds cannot be negative, and actions must be finite")
        if code != RESET and not self._playing[rows].all():
            raise ValueError("reset a simulator before stepping it")
        return records


def json_object(text: bytes, *keys: str) -> dict[str, Any]:
    """The object with exactly these keys that `text` holds, or else a ValueError."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict) or set(value) != set(keys):
        raise ValueError(f"need a JSON object with the keys {', '.join(keys)}")
    return value


def _shape(payload: bytes) -> tuple[int, Layout]:
    fields = json_object(payload, *SIZES, "info_keys")
    count, observation, action = sizes = [fields[name] for name in SIZES]
    if not all(type(size) is int and size > 0 for size in sizes):
        raise ValueError(f"{', '.join(SIZES)} must be positive whole numbers")
    keys = fields["info_keys"]
    if not (type(keys) is list and len(keys) <= MAX_INFO_KEYS and set(map(type, keys)) <= {str}):
        raise ValueError(f"info_keys must be a list of at most {MAX_INFO_KEYS} names")
    layout = Layout({"shape": [observation]}, {"shape": [action]}, keys)
    if NUMBER.itemsize * count * layout.action.stop > MAX_TABLE_BYTES:
        raise ValueError(
            f"one worker's rows may take {MAX_TABLE_BYTES >> 20} MiB: use more workers"
        )
    return count, layout
