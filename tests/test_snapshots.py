"""A snapshot is a cache: it equals the fold, it can be thrown away, and it keeps opening a run cheap."""

import json
from zlib import crc32

import pytest
from helpers import sized
from histories import History

from stateloop import Agent, Limits, Run, Runs, tool
from stateloop.engine.journal import codec, reader, snapshot
from stateloop.states import fold
from stateloop.testing import ScriptedModel, call, reply

SEEDS = sized(10, 150)
FULL_WINDOW = {"input_tokens": 950_000, "output_tokens": 1}


def sql(statement):
    return Runs().store.write(lambda tables: tables.execute(statement).rowcount)


def query(statement):
    return Runs().store.read(lambda tables: tables.execute(statement).fetchall(), None)


def folded(runs, run_id):
    return fold.fold(runs.events(run_id))


class Chat:
    """Its history is compacted every ten turns. A message that begins with `pay` leads to a call."""

    def __init__(self, pay=lambda: "paid", approval=False, ids=True):
        self.turns = 0
        self.ids = ids
        self.agent = Agent(tools=[tool(pay, name="pay", approval=approval)], client=ScriptedModel(self.answer))
        self.agent.run("go", run_id="r")

    def answer(self, request):
        last = request["messages"][-1]["content"]
        if "tool_choice" in request:
            return "Summary."
        if isinstance(last, str) and last.startswith("pay"):
            return call("pay")
        return reply(f"re: {last}"[:20], usage=FULL_WINDOW) if str(last).endswith("0") else f"re: {last}"[:20]

    def say(self, turns):
        for _ in range(turns):
            self.turns += 1
            words = f"{'x' * 2000} {self.turns:06}"
            run = self.agent.resume("r", message=words, message_id=f"m{self.turns}" if self.ids else None)
        return run


@pytest.fixture
def parsed(monkeypatch):
    """The events that are read from the store."""
    bodies = []
    parse = reader.parse
    monkeypatch.setattr(reader, "parse", lambda body: bodies.append(body) or parse(body))
    return bodies


def test_a_snapshot_equals_the_full_fold(monkeypatch):
    """A snapshot is taken at a random third of all commits, and the run is driven on from each."""
    opened_from_snapshots = 0
    for seed in range(SEEDS):
        runs = Runs(":memory:")
        history = History(seed, runs.store)

        def sometimes(run, *rest, seed=seed):
            return None if crc32(f"{seed} {run.progress.seq}".encode()) % 3 else snapshot.encode_whole(run)

        monkeypatch.setattr(snapshot, "take_whole", sometimes)
        for _ in history.play(20):
            for run_id in runs.store.read(lambda tables, root=history.ids[-1]: tables.family(root), []):
                reading = reader.Reading(runs.store, run_id)
                whole = folded(runs, run_id)
                assert reading.run == whole, (seed, run_id)
                assert json.dumps(reading.run.messages) == json.dumps(whole.messages), "the bytes would differ"
                opened_from_snapshots += reading.base.seq > 0
    assert opened_from_snapshots > 15 * SEEDS


def test_the_shape_is_that_of_todays_events_and_run():
    def shape(name, schema):
        parts = [schema, *schema.get("properties", {}).values()]
        values = [value for part in parts for option in part.get("anyOf", [part]) for value in option.get("enum", ())]
        return name, sorted(schema.get("properties", ())), sorted(map(str, values))

    run = Run.model_json_schema()
    schemas = codec.adapter().json_schema()["$defs"] | run["$defs"] | {"Run": run}
    digest = f"{crc32(json.dumps(sorted(shape(*item) for item in schemas.items())).encode()):08x}"
    assert digest == snapshot.SHAPE, f"set SHAPE in engine/journal/snapshot.py to {digest!r}"


def test_each_operation_reads_as_much_at_any_length(store, parsed):
    notes = []

    def pay():
        notes.append(Runs().send("r", "A note, so that the driver's commit meets a conflict."))

    chat = Chat(pay, approval=True)
    runs = Runs()

    def cost():
        parsed.clear()
        runs.get("r")
        runs.send("r", "Known", message_id="m3")
        run = chat.agent.resume("r", message="pay", message_id=f"pay {chat.turns}")
        runs.approve("r", run.pending[0].id)
        assert chat.agent.resume("r").state == runs.wait("r").state == "finished"
        latest = query("SELECT length(snapshot) FROM events WHERE snapshot LIKE 'whole%%' ORDER BY seq DESC LIMIT 1")
        return len(parsed), latest[0][0]

    chat.say(23)
    early_events, early_size = cost()
    chat.say(100)
    late_events, late_size = cost()
    assert (len(notes), late_events) == (2, early_events)
    assert late_size < 1.1 * early_size


def test_a_journal_that_grows_without_its_history_is_not_read_whole(parsed):
    agent = Agent(client=ScriptedModel(["Hello"]), store=":memory:")
    agent.run("go", run_id="r")
    for steps in range(1, 500):
        agent.runs.set_limits("r", Limits(max_steps=steps))
    parsed.clear()
    assert agent.runs.get("r").limits.max_steps == 499
    assert len(parsed) < snapshot.MIN_TAIL_EVENTS


@pytest.mark.parametrize("calls", [1, 100])
def test_snapshots_take_less_room_than_the_journal(calls):
    model = ScriptedModel(lambda request: [call("look")] * calls)
    agent = Agent(tools=[tool(lambda: "seen", name="look")], client=model, limits=Limits(max_steps=200 // calls + 8))
    agent.run("go")
    [(snapshots, bodies)] = query("SELECT sum(length(snapshot)), sum(length(body)) FROM events")
    assert 0 < snapshots < bodies


SPOILT = {
    "thrown away": "NULL",
    "damaged": "replace(snapshot, 'Summary', 'Forgery')",
    "cut": "substr(snapshot, 1, 40)",
    "another release's": "'whole 00000000' || substr(snapshot, 15)",
}


@pytest.mark.parametrize("how", SPOILT)
def test_a_snapshot_that_cannot_be_trusted_is_passed_over_and_made_anew(store, parsed, how):
    chat = Chat()
    run = chat.say(23)
    assert sql(f"UPDATE events SET snapshot = {SPOILT[how]} WHERE snapshot IS NOT NULL")
    parsed.clear()
    assert Runs().get("r") == run
    assert len(parsed) == Runs().info("r").events
    run = Runs().send("r", "More")
    parsed.clear()
    assert (Runs().get("r"), parsed) == (run, [])


def test_reindex_takes_up_an_edit_behind_a_snapshot():
    Chat().say(12)
    sql("""UPDATE events SET body = substr(replace(body, '"go"', '"ho"'), 1, length(body) - 18) || '}' WHERE seq = 1""")
    assert Runs().reindex() == []
    assert Runs().get("r").prompt == "ho"
    assert reader.Reading(Runs().store, "r").base.seq > 0


def test_forks_and_loads_get_snapshots_and_keep_their_message_ids(store, parsed):
    Chat().say(23)
    Runs().fork("r", new_id="copy")
    Runs().export("r", "r.jsonl")
    Runs().delete("r")
    Runs().load("r.jsonl")
    for run_id in ("copy", "r"):
        parsed.clear()
        run = Runs().send(run_id, "Again", message_id="m2")
        assert (run.unread, len(parsed) < 20) == ([], True)
        assert run == folded(Runs(), run_id)


@pytest.mark.parametrize("ids", [True, False])
def test_a_script_that_is_run_again_gets_its_old_answers_from_behind_snapshots(ids):
    first = Chat(ids=ids)
    answers = [first.say(1).steps for _ in range(60)]
    again = Chat(ids=ids)
    assert [again.say(1).steps for _ in range(60)] == answers
    assert Runs().info("r").steps == answers[-1]


def test_a_repeated_message_gets_its_own_answer_although_a_note_came_during_its_turn():
    chat = Chat(lambda: Runs().send("r", "A note") and "paid")
    first = chat.agent.resume("r", message="pay", message_id="first")
    chat.say(3)
    assert chat.agent.resume("r", message="pay", message_id="first") == first
