"""The commands' cache of compiled programs."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

# JAX's warning. It names the program, whose entries are the files PROGRAM-HASH-cache.
UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def use_compilation_cache() -> None:
    """Let a repeated command skip compiling. JAX_COMPILATION_CACHE_DIR moves the cache.

    JAX neither writes entries atomically nor replaces one, so this deletes what it cannot read.
    """
    import jax

    if (folder := jax.config.values["jax_compilation_cache_dir"]) is None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxrl-assist")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", 1 << 30)
        # An entry with no record of its last use makes every later write fail.
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink(missing_ok=True)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    show = warnings.showwarning

    def repair(message: Any, *args: Any, **options: Any) -> None:
        if not (found := UNREADABLE.match(str(message))):
            return show(message, *args, **options)
        for entry in Path(folder).glob(f"{found[1]}-*-cache"):
            entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", UNREADABLE.pattern)
    warnings.showwarning = repair
