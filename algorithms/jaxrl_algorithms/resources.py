"""The cores and memory that this process may use. Importing this imports no JAX."""

import os

import psutil


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_host_bytes() -> int:
    """How much more of the computer's memory this process may take."""
    return psutil.virtual_memory().available


def free_device_bytes() -> int:
    """How much more memory JAX's arrays may take: an accelerator's, or else the computer's."""
    import jax

    device = jax.local_devices()[0].memory_stats()
    if device and "bytes_limit" in device:
        return device["bytes_limit"] - device["bytes_in_use"]
    return free_host_bytes()
