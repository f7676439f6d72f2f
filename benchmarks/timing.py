"""Clocks that both sides of a contest share. mdpax's interpreter imports this too."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds of a call, and the last result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def sustained_rate(steps: Callable[[], int], seconds: float) -> float:
    """Steps a second over at least `seconds` of calls, each of which says how many it took."""
    total, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        total += steps()
    return total / elapsed


def fresh_processes(count: int) -> ProcessPoolExecutor:
    """Processes that inherit no loaded library and no thread."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
