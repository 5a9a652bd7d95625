"""Bringing a store of an earlier format up to this one. Reading never does it; the first write does."""

import time
from contextlib import suppress

from ...states.errors import StoreError
from ...states.events import FORMAT
from .base import Connection

# An idle driver of format 1 lets go after a second.
WAIT_SECONDS = 3.0


class _StillDriven(Exception):
    pass


def check_format(store_name: str, found: int) -> None:
    if not 1 <= found <= FORMAT:
        raise StoreError(
            f"The store {store_name} has format {found}, and this stateloop reads formats up to {FORMAT}. "
            "Upgrade stateloop."
        )


def upgrade(store_name: str, connection: Connection) -> None:
    """One transaction. It waits for earlier releases to stop driving, since they could not read what comes after."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        with suppress(_StillDriven), connection.transaction():
            found = connection.identity(lock=True)[1]
            check_format(store_name, found)
            if found < FORMAT:  # Another process may have been first.
                _from_1_to_2(connection)
            return
        if time.monotonic() > deadline:
            raise StoreError(
                f"An earlier stateloop is driving runs in {store_name}, so the store cannot move to format {FORMAT} "
                "yet. Let those runs come to rest or stop that process, then try again. Nothing was changed."
            )
        time.sleep(0.1)


def _from_1_to_2(connection: Connection) -> None:
    """Every event of format 1 is also one of format 2, so the journals stay as they are."""
    # On Postgres, a process of format 1 looks at the format only once. This stops it from writing, and so from acting.
    connection.add_required_column("events", "format", earlier_rows=1)
    # Asked under that change's lock, so that none can take a run in between.
    if any(map(connection.is_present, connection.owners())):
        raise _StillDriven
    connection.set_format(2)
