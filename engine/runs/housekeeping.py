"""Removing runs, and rebuilding what is derived from their journals."""

from contextlib import suppress
from functools import partial

from ...states.errors import InvalidInput, RunBusy, RunNotFound, StoreError
from ..journal import snapshot
from ..journal.codec import NewerEvent
from ..journal.reader import Pages, Reading, Unreadable, not_found, settled
from ..journal.rows import label_of, tally_of, to_entries
from ..store import Store
from ..store.connection import Connection
from ..store.listing import Filter, forget_unindexed
from . import index
from .waits import drop_expired

BATCH = 200


def delete(store: Store, run_id: str) -> None:
    settled(store, run_id)
    if not store.read(lambda tables: bool(tables.head(run_id)) or tables.was_pruned(run_id), False):
        raise not_found(store, run_id)

    def remove(tables: Connection) -> None:
        if parent := (tables.row(run_id) or {}).get("parent"):
            # Its parent would start it afresh, and repeat what it had done.
            raise InvalidInput(f"Run {run_id!r} is a sub-agent of {parent!r}. Delete that run instead.")
        if not _remove(store, tables, run_id, remember=False):
            raise RunBusy(f"Run {run_id!r} is being driven. Cancel it, then delete it.")

    store.write(remove)
    store.read(lambda tables: tables.scrub(), None)


def delete_tagged(store: Store, terms: list[str]) -> list[str]:
    """What is live is left, and named once the rest has gone."""

    def remove(batch: list[str], tables: Connection) -> list[str]:
        return [run_id for run_id in batch if _remove(store, tables, run_id, remember=False)]

    removed: list[str] = []
    live: list[str] = []
    while batch := [info.id for info in index.find(store, Filter(terms=terms), BATCH, len(live))]:
        gone = store.write(partial(remove, batch))
        removed += gone
        live += [run_id for run_id in batch if run_id not in gone]
    store.read(lambda tables: tables.scrub(), None)
    if live:
        raise RunBusy(
            f"{len(removed):,} runs were deleted, but these are being driven: {', '.join(map(repr, live[:20]))}. "
            "Cancel them, wait until they rest, then delete again."
        )
    return removed


def prune(store: Store, cutoff: float) -> list[str]:
    def remove(batch: list[str], tables: Connection) -> list[str]:
        # Asked again under the lock, since someone may have taken a run up meanwhile.
        still = [run_id for run_id in batch if tables.head(run_id, lock=True) and tables.prunable(cutoff, run_id)]
        return [run_id for run_id in still if _remove(store, tables, run_id, remember=True)]

    found: list[str] = store.read(lambda tables: tables.prunable(cutoff), [])
    removed = []
    for start in range(0, len(found), BATCH):
        batch = [run_id for run_id in found[start : start + BATCH] if not _must_stay(store, run_id)]
        removed += store.write(partial(remove, batch))
    if store.read(lambda tables: tables.format > 1, False):
        store.write(drop_expired)
    store.read(lambda tables: tables.scrub(), None)
    return removed


def _must_stay(store: Store, run_id: str) -> bool:
    """For an unread note, or a newer release's event. One that comes after this makes the run too recent to prune."""
    family: list[str] = store.read(lambda tables: tables.family(run_id), [])
    for member in family:
        try:
            if Reading(store, member).run.inbox.has_news and member == run_id:
                return True
        except (RunNotFound, Unreadable) as error:
            if isinstance(error.__cause__, NewerEvent):
                return True
    return False


def _remove(store: Store, tables: Connection, run_id: str, remember: bool) -> bool:
    """False, with nothing removed, if the run or a sub-agent of it is live."""
    family = tables.family(run_id)
    for member in family:
        head = tables.head(member, lock=True)
        if head and store.is_live(tables, member, head.owner):
            return False
    for member in family:
        tables.remove(member, remember and member == run_id)
    return True


def reindex(store: Store) -> list[StoreError]:
    errors: list[StoreError] = []
    ids: list[str] = store.read(lambda tables: tables.journal_ids(), [])
    for run_id in ids:
        try:
            with suppress(RunNotFound):  # It has just been deleted.
                _reindex(store, run_id)
        except Unreadable as error:
            errors.append(error)
            store.write(partial(forget_unindexed, run_id=run_id))
    return errors


def _reindex(store: Store, run_id: str) -> None:
    """From the first event, trusting no snapshot."""
    pages = Pages(store, run_id)
    run, entries = to_entries(list(pages))
    # Reading cannot start in the middle of the events of an earlier format.
    snapshots = {
        seq: entry.snapshot for seq, entry in enumerate(entries, 1) if entry.snapshot and seq >= pages.migrated
    }
    if pages.migrated and run.window.rewrites and (whole := snapshot.encode_whole(run)):
        snapshots[len(entries)] = whole

    def rebuild(tables: Connection) -> None:
        tables.head(run_id, lock=True)
        # Whoever has written to the run since, or deleted it, has seen to its row.
        if [seq for seq, _ in tables.bodies(run_id, len(entries) - 1, 2)] == [len(entries)]:
            tables.index(label_of(run), tally_of(run), len(entries))
        tables.insert_terms(run_id, entries)
        forget_unindexed(tables, run_id)
        tables.replace_snapshots(run_id, snapshots)

    store.write(rebuild)
