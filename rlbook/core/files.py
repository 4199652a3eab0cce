"""Writing a file so that it is never seen half-written."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_LOCK_NAME = ".rlbook.lock"


def _remove_abandoned_directories(path: Path) -> None:
    """Remove the temporary directories beside `path` whose writers were killed."""
    import filelock

    for directory in path.parent.glob(".*.partial"):
        with contextlib.suppress(OSError):  # Including the timeout on a running writer's lock.
            names = set(os.listdir(directory))
            is_own_directory = _LOCK_NAME in names or directory.name.startswith(f".{path.name}.")
            if is_own_directory and names - {
                _LOCK_NAME
            }:  # A writer locks before it creates its file.
                with filelock.FileLock(directory / _LOCK_NAME, timeout=0):
                    pass
                shutil.rmtree(directory)


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once its contents are on the disk.

    Args:
        path: The file to create or replace. If it is a symbolic link, its target is replaced.

    Raises:
        OSError: If the file cannot be written. An existing file is left unchanged.
    """
    import filelock

    path = Path(os.path.realpath(path))
    if os.path.lexists(path) and not path.is_file():
        raise OSError(f"{path} exists and is not a regular file, so it cannot be replaced.")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_directories(path)
    with (
        tempfile.TemporaryDirectory(".partial", f".{path.name[:50]}.", path.parent) as directory,
        filelock.FileLock(Path(directory, _LOCK_NAME)),
    ):
        temporary_path = Path(directory, path.name)
        temporary_path.touch()
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
