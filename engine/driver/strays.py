"""Strays: attempts that were under way when their driver let go. While one may run, its call must not run again.

A thread is one until it returns. A cancelled coroutine may have left a thread behind, so it is one for as long as the
process lives. This process knows of its strays. On SQLite, every other does too.
"""

from ...states.keys import digest
from ...tools.forks import PerProcess
from ..store import Store

_here: PerProcess[set[str]] = PerProcess(set)


def _token(idempotency_key: str) -> str:
    """It has the form of a driver's."""
    return digest(idempotency_key)[:14]


def begin(store: Store, idempotency_key: str) -> None:
    _here().add(_token(idempotency_key))
    store.appear(_token(idempotency_key))


def end(store: Store, idempotency_key: str) -> None:
    store.disappear(_token(idempotency_key))
    _here().discard(_token(idempotency_key))


def is_running(store: Store, idempotency_key: str) -> bool:
    token = _token(idempotency_key)
    return token in _here() or store.read(lambda tables: tables.is_present(token), False)
