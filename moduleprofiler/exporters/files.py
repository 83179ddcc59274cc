"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import shutil
import uuid
from pathlib import Path


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """A failure leaves an existing file as it was. Text is UTF-8, with the same line ends on every platform."""
    data = content.encode("utf-8") if isinstance(content, str) else content
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():  # a pipe or a device; a folder raises the usual error
        given.write_bytes(data)
        return
    target = given.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "The folder does not exist. Create it first", str(given.parent))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(given))
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(data)
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), str(given)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
