"""The cores and memory that this process may use. Importing this imports no JAX.

The limits of a container, a batch job or a systemd unit count: `proclimits` reads them from every
cgroup above the process, in version 1 or 2. It is imported on use, as workers never ask.
"""

import math
import os

import psutil


def cores() -> int:
    """How many cores this process may use, by its CPU affinity and its cgroups' quota.

    Returns:
        At least 1. A fractional quota is rounded up.
    """
    import proclimits

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, math.ceil(proclimits.get_cpu_limit() or allowed or 1))


def free_host_bytes() -> int:
    """How much more of the computer's memory this process may take.

    Returns:
        The bytes that are available on the machine, or under its cgroups' limits if that is less.
    """
    import proclimits

    machine, budget = psutil.virtual_memory().available, proclimits.get_memory_budget()
    return machine if budget is None else min(machine, budget.available)


def free_device_bytes() -> int:
    """How much more memory JAX's arrays may take: an accelerator's, or else the computer's."""
    import jax

    device = jax.local_devices()[0].memory_stats()
    if device and "bytes_limit" in device:
        return device["bytes_limit"] - device["bytes_in_use"]
    return free_host_bytes()
