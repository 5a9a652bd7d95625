"""Bringing a store of an earlier format up to this one. Reading never does it; the first write does."""

import time
from contextlib import suppress

from ...states.errors import StoreError
from ...states.events import FORMAT
from .connection import Connection
from .schema import NEW_IN_FORMAT_2, UNINDEXED

# An idle driver of format 1 lets go after a second.
WAIT_SECONDS = 3.0
# On Postgres, a process of format 1 looks at the format only once. The new names make its appends and deletes fail.
FROM_1_TO_2 = (
    "DROP INDEX runs_by_phase",
    "ALTER TABLE runs RENAME COLUMN phase TO state_group",
    "UPDATE events SET mark = NULL WHERE mark IS NOT NULL",
    "DROP INDEX events_marked",
    "ALTER TABLE events RENAME COLUMN mark TO snapshot",
    "ALTER TABLE pruned RENAME COLUMN id TO run",
    "ALTER TABLE events ADD COLUMN message_id TEXT",
    "ALTER TABLE runs ADD COLUMN current_phase TEXT",
    "ALTER TABLE events ADD COLUMN phase TEXT",
    "ALTER TABLE events ADD COLUMN next_phase TEXT",
    "ALTER TABLE events ADD COLUMN wait_key TEXT",
    "ALTER TABLE runs ADD COLUMN tags TEXT",
    "ALTER TABLE runs ADD COLUMN due_at DOUBLE PRECISION",
    *NEW_IN_FORMAT_2,
    # Decided runs are left until they are next written to, since a row does not say which of them are copies.
    "UPDATE runs SET due_at = updated WHERE parent IS NULL AND (state_group = 'working' OR due > 0)",
    f"INSERT INTO terms SELECT '{UNINDEXED}', created, id FROM runs WHERE parent IS NULL",
)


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
    """The journals stay as they are. `journal/format_1.py` upgrades their events as they are read."""
    _check_not_driven(connection)  # Asked first too, since the changes would hold a driver up.
    for statement in FROM_1_TO_2:
        connection.execute(statement)
    _check_not_driven(connection)  # Under those changes' locks, so that none can take a run in between.
    connection.set_format(2)


def _check_not_driven(connection: Connection) -> None:
    if any(map(connection.is_present, connection.owners())):
        raise _StillDriven
