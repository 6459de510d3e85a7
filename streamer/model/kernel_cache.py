"""Lets Numba use kernels that were compiled into a folder which is now read-only, as in a container."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import numba

# Shared memory stays writable in a container whose root is read-only, with no volume mounted.
_SCRATCH_FOLDERS = (os.environ.get("TMPDIR", "/tmp"), "/dev/shm")


def use_read_only_cache() -> None:
    """Numba will not even read a cache that it cannot write to, so give it a folder of links to one."""
    cache = os.environ.get("NUMBA_CACHE_DIR", "")
    if not cache or not Path(cache).is_dir() or os.access(cache, os.W_OK):
        return
    if scratch := next((folder for folder in _SCRATCH_FOLDERS if os.access(folder, os.W_OK)), None):
        links = tempfile.mkdtemp(prefix="streamer-kernels-", dir=scratch)
        atexit.register(shutil.rmtree, links, ignore_errors=True)
        for file in Path(cache).absolute().glob("*/*"):
            folder = Path(links, file.parent.name)
            folder.mkdir(exist_ok=True)
            (folder / file.name).symlink_to(file)
        numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = links  # type: ignore[attr-defined]
