import itertools

import pytest
from helpers import sized
from simulation import crash_everywhere

from stateloop.engine.journal import lease
from stateloop.engine.store import open_store
from stateloop.engine.store.sqlite import MemoryStore
from stateloop.states.events import CallDispatched

POINTS = sized(quick=80, full=10_400)
SHARDS = sized(quick=2, full=4)


def crash_until(points, seeds, new_store):
    crashes = doubts = 0
    while crashes < points:
        more_crashes, more_doubts = crash_everywhere(next(seeds), new_store)
        crashes, doubts = crashes + more_crashes, doubts + more_doubts
    assert 0 < doubts < crashes
    return crashes


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_no_crash_repeats_an_effect(shard):
    assert crash_until(POINTS / SHARDS, itertools.count(shard, SHARDS), MemoryStore) >= POINTS / SHARDS


@pytest.mark.timeout(1800)
@pytest.mark.slow
def test_no_crash_repeats_an_effect_on_disk(store):
    points = POINTS / 20
    assert crash_until(points, itertools.count(10_000), lambda: open_store(store)) >= points


def test_the_simulation_fails_without_the_started_record(monkeypatch):
    record = lease.Lease.record

    def forgetful(log, event):
        record(log, event)
        if isinstance(event, CallDispatched):
            log._unsaved.pop()

    monkeypatch.setattr(lease.Lease, "record", forgetful)
    monkeypatch.setattr("simulation.Agent.replay", lambda agent, run: run)
    monkeypatch.setattr("simulation.Simulation.once", lambda *key, chance: False)
    with pytest.raises(AssertionError, match="an effect was repeated"):
        crash_until(200, itertools.count(), MemoryStore)
