"""Where Flywheel keeps its own files, readable by their owner only."""

import errno
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from flywheel_core.model.errors import ConfigError
from flywheel_core.storage.locks import locked

LOCK_SECONDS = 30
LARGEST_STORED = 16 << 20
_NO_FULL_SYNC = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL)
"""How a file system without F_FULLFSYNC, such as a network share, refuses it."""


def user_folder(env: Mapping[str, str]) -> Path | None:
    """The user's own home folder, if the environment names one."""
    found = env.get("USERPROFILE" if sys.platform == "win32" else "HOME")
    return Path(found) if found else None


def expand_user(text: str, env: Mapping[str, str]) -> Path:
    """Return `text` as a path, with a leading `~` taken from `env`."""
    path, user = Path(text), user_folder(env)
    return user.joinpath(*path.parts[1:]) if user and path.parts[:1] == ("~",) else path


def find_home(env: Mapping[str, str]) -> Path:
    """Return Flywheel's home, which may not exist yet."""
    if chosen := env.get("FLYWHEEL_HOME"):
        return expand_user(chosen, env).absolute()
    if user := user_folder(env):
        return user / ".flywheel"
    raise ConfigError("There is no home folder to keep settings in. Set FLYWHEEL_HOME to a folder.")


def private_dir(path: Path) -> Path:
    """Create `path` and any missing parents, each for the owner only."""
    try:
        path.mkdir(mode=0o700, exist_ok=True)
    except FileNotFoundError:
        private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def open_regular(path: Path) -> BinaryIO:
    """Open a file to read it. A pipe or a device, which might never end, is an OSError."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    return path.open("rb")


def list_folder(folder: str) -> list[os.DirEntry[str]]:
    """List a folder. One that is missing or cannot be read is empty."""
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def read_small(path: Path) -> bytes:
    """Read a whole file that should be only a few lines long. Raises OSError."""
    with open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > LARGEST_STORED:
            limit = f"it is over the limit of {LARGEST_STORED >> 20} MiB"
            raise OSError(errno.EFBIG, limit, str(path))
        return file.read()


def remedy(error: OSError) -> str:
    """Return the next step for a failure to write in the home."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some space there"
    return "Fix that, or set FLYWHEEL_HOME to a folder that you can write"


def write_private(path: Path, data: bytes) -> None:
    """Replace `path` so that a crash leaves either the old bytes or the new. Raises OSError."""
    draft = private_dir(path.parent) / f".{path.name}.{os.urandom(6).hex()}"
    try:
        with open(draft, "xb", opener=open_private) as file:
            file.write(data)
            file.flush()
            sync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync(path.parent)


def sync(file: Path | int) -> None:
    """Make a file, or a folder's list of names, reach the disk before any later write does."""
    if isinstance(file, int):
        _flush(file)
    elif not (sys.platform == "win32" and file.is_dir()):  # Windows cannot open a folder.
        descriptor = os.open(file, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            _flush(descriptor)
        finally:
            os.close(descriptor)


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the drive free to reorder its writes.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _NO_FULL_SYNC:
                raise
        else:
            return
    os.fsync(descriptor)


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates the file for the owner only."""
    return os.open(path, flags, 0o600)


@contextmanager
def updating(path: Path) -> Iterator[None]:
    """Keep other Flywheels from changing `path` between reading it and writing it back.

    An OSError on the way becomes a ConfigError that names the file.
    """
    try:
        lock = private_dir(path.parent / "locks") / path.name
        with locked(lock, LOCK_SECONDS):
            yield
    except TimeoutError:
        raise ConfigError(f"Another Flywheel is still changing {path}. Try again.") from None
    except OSError as error:
        raise ConfigError(
            f"Could not write {path}: {error.strerror or error}. {remedy(error)}."
        ) from None
