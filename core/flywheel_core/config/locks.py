"""Locks between Flywheels. The system releases one when its holder ends, however it ends.

Not filelock: importing that takes longer than a whole sandboxed command.
"""

import os
import sys
from pathlib import Path


def try_lock(path: Path | str, flags: int = os.O_RDWR | os.O_CREAT) -> int | None:
    """A descriptor that holds the lock until it is closed; None if someone else has it."""
    descriptor = os.open(path, flags, 0o600)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError | PermissionError):
            return None
        raise
    return descriptor
