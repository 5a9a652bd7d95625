"""The host's end of a keeper: starting the process, asking it things, and ending it."""

import os
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from ...states.errors import StoreError
from ...tools.forks import PerProcess, keep_from_children, no_fork
from . import keeper
from .connection import Disconnected
from .spares import Spares

IDLE_SECONDS = 2.0
EXIT_SECONDS = 5.0

_spares: PerProcess[Spares["Channel"]] = PerProcess(lambda: Spares(IDLE_SECONDS))


def _python() -> str:
    """Under uWSGI, or in a frozen program, `sys.executable` is the application and must not be started again."""
    own = sys.executable if Path(sys.executable or "").name.lower().startswith(("python", "pypy")) else ""
    beside = os.path.join(sys.base_exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
    for name in (own, beside, "python3", "python"):
        if found := shutil.which(name):
            return found
    raise StoreError(
        "A SQLite store runs in a small Python process of its own, and no Python could be found to start it. "
        "Put python3 on the PATH, or use a Postgres store."
    )


class Channel:
    """One keeper, for one thread at a time."""

    def __init__(self) -> None:
        self.is_broken = False
        self._has_answered = False
        command = [_python(), "-I", "-S", keeper.__file__]
        with no_fork:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # What a terminal sends to the host's group must not reach it.
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            self._requests = cast(IO[bytes], self._process.stdin)
            self._answers = cast(IO[bytes], self._process.stdout)
            keep_from_children(self._requests)
            keep_from_children(self._answers)

    @classmethod
    def take(cls) -> "Channel":
        return _spares().take() or cls()

    def ask(self, method: str, *arguments: Any, meanwhile: Callable[[], None] | None = None) -> Any:
        """Call a method of `keeper.Server`. What is done `meanwhile` costs no time beside a sync to disk."""
        self.is_broken = True  # Until it has answered well: Ctrl-C could leave half a message in the pipe.
        try:
            keeper.send(self._requests, (method, arguments))
            if meanwhile:
                meanwhile()
            value, failure = keeper.receive(self._answers)
        except (EOFError, OSError):
            raise self._why_gone() from None
        self._has_answered = True
        if failure:
            error = sqlite3.Error(failure[0])
            error.sqlite_errorcode = failure[1]
            raise error
        self.is_broken = False
        return value

    def _why_gone(self) -> StoreError:
        self.close()
        code = self._process.returncode
        if self._has_answered or code < 0:
            return Disconnected("The process that holds the store's connection was ended from outside.")
        return StoreError(
            f"The store's process could not start: {self._process.args!r} ended with {code}. Run that to see why."
        )

    def give_back(self) -> None:
        """Close its connection, and keep the process for the next one."""
        with suppress(Exception):
            if not self.is_broken:
                self.ask("close")
        if self.is_broken:
            self.close()
        else:
            _spares().put(self)

    def close(self) -> None:
        """End the process. It closes its connection first."""
        for pipe in (self._requests, self._answers):
            with suppress(OSError), no_fork:
                pipe.close()
        try:
            self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
