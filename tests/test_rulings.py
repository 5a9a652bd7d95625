"""An event keeps what was decided, so no change to the rules alters a saved run."""

import json
import lzma
from dataclasses import fields, replace
from datetime import timedelta
from pathlib import Path
from typing import get_args
from zlib import crc32

import pytest
from golden.observe import fingerprint
from helpers import ROOT, contents
from histories import History

from stateloop import Agent, IllegalTransition, InvalidRecording, Runs, StoreError, tool
from stateloop.engine.redaction import STRUCTURE
from stateloop.states import events, rules
from stateloop.states.call_table import CALL_TABLE, OPEN, CallRow
from stateloop.states.machine import Table
from stateloop.states.rulebook import RULEBOOK, Bounds, Rulebook, Shaping, Words
from stateloop.states.table import AWAITING, FAILED, RUN_TABLE, RunRow
from stateloop.testing import ScriptedModel, call, reply

GOLDEN = ROOT / "tests" / "golden" / "format-1"
# It agrees with today's on nothing.
OTHER_RULEBOOK = Rulebook(
    Table(*[replace(row, dest=FAILED, reason="protocol", handling=None) for row in RUN_TABLE.rows]),
    Table(*[replace(row, dest="gated") for row in CALL_TABLE.rows]),
    Bounds(*[0] * len(fields(Bounds))),
    Shaping(lambda blocks: [], lambda messages, chars: [0], lambda run: ["Reworded."], lambda result: {}),
    Words(*["Reworded."] * len(fields(Words))),
    needs_message=lambda run: True,
)


def use(monkeypatch, book):
    monkeypatch.setattr(rules, "RULEBOOK", book)


def scripted(*steps, **options):
    return Agent(client=ScriptedModel(steps), **options)


def test_no_change_of_the_rules_alters_a_saved_run(monkeypatch):
    runs = Runs(":memory:")
    ids = []
    for seed in range(8):
        history = History(seed, runs.store)
        list(history.play(15))
        ids += history.ids
    before = {run_id: (runs.get(run_id), fingerprint(runs, run_id)) for run_id in ids}
    use(monkeypatch, OTHER_RULEBOOK)
    assert runs.reindex() == []
    assert {run_id: (runs.get(run_id), fingerprint(runs, run_id)) for run_id in ids} == before
    assert scripted("Hello").run("go").state == "failed", "the other rules are not in force"


@pytest.mark.slow
def test_unruly_histories_of_format_1_read_as_they_did_whatever_the_rules(monkeypatch):
    use(monkeypatch, OTHER_RULEBOOK)
    Path("runs.db").write_bytes(lzma.decompress((GOLDEN / "histories.db.xz").read_bytes()))
    expected = json.loads((GOLDEN / "histories.json").read_text(encoding="utf-8"))
    runs = Runs("runs.db")
    assert {run_id: fingerprint(runs, run_id) for run_id in expected} == expected


def test_a_new_row_applies_to_new_replies_only(monkeypatch):
    novel = reply("Half", stop_reason="brand_new")
    old = scripted(novel).run("go", run_id="r")
    Runs().export("r", "r.jsonl")
    row = RunRow(("brand_new",), (AWAITING,), AWAITING, handling="discard")
    use(monkeypatch, replace(RULEBOOK, run_table=Table(row, *RUN_TABLE.rows)))
    assert Runs().get("r") == old == scripted().replay("r.jsonl")
    new = scripted(novel, "Whole").resume("r")
    assert (old.reason, new.output, new.steps) == ("protocol", "Whole", 3)
    use(monkeypatch, RULEBOOK)
    assert Runs().get("r") == new


def test_a_history_keeps_the_words_that_the_model_was_sent(monkeypatch):
    tools = [tool(lambda: "paid", name="pay", approval=True)]

    def deny():
        Runs().deny("r", Runs().get("r").pending[0].id)

    scripted(call("pay"), tools=tools).run("go", run_id="r")
    deny()
    use(monkeypatch, replace(RULEBOOK, words=replace(RULEBOOK.words, denied="No.")))
    scripted(call("pay"), tools=tools).resume("r")
    deny()
    assert contents(Runs().get("r")) == ["A person denied this call.", "No."]


def test_a_reply_is_ruled_on_again_when_a_note_came_first():
    agent = scripted(lambda request: Runs().send("r", "Wait") and "First", "Second")
    assert agent.run("go", run_id="r").output == "Second"
    rows = [event.ruling.row for event in Runs().events("r") if event.type == "replied"]
    assert [row.dest for row in rows] == ["awaiting-model", "finished"]


def test_an_edit_is_redacted_wherever_the_model_reads_it():
    agent = scripted(call("pay", to="a"), "Done", tools=[tool(lambda to: "paid", name="pay", approval=True)])
    run = agent.run("go", run_id="r")
    Runs().approve("r", run.pending[0].id, input={"to": '1 "Main"\nStreet'})
    assert "Main" in str(contents(agent.resume("r")))
    Runs().export("r", "r.jsonl", redact=['^1 "Main"\nStreet$', "done|queued|tool_use|model"])
    assert "Main" not in Path("r.jsonl").read_text(encoding="utf-8")
    assert "Main" not in str(Runs(":memory:").load("r.jsonl").messages)


# The call's table


def test_a_call_starts_again_only_if_it_is_safe_to_repeat_or_a_person_says_so():
    """Every way from a call that may have run to one that runs."""
    back = {
        (source, trigger, row.when)
        for row in CALL_TABLE.rows
        for source in row.sources
        for trigger in row.triggers
        if source in ("started", "in-doubt", "done") and row.dest in ("queued", "gated", "started")
    }
    assert back == {
        ("in-doubt", "start", "safe to repeat"),
        ("in-doubt", "gate", None),
        ("in-doubt", "retry", None),
        ("started", "retry", None),
        ("started", "withdraw", None),
        ("started", "suspend", "sub-agent may go on"),
        ("started", "recover", "sub-agent"),
    }


def test_no_tool_runs_without_its_row(monkeypatch):
    ran = []
    use(monkeypatch, replace(RULEBOOK, call_table=Table(CallRow(("abandon",), OPEN, "done"))))
    with pytest.raises(IllegalTransition, match="'start' cannot happen in the state 'queued'"):
        scripted(call("pay"), tools=[tool(lambda: ran.append(1), name="pay")]).run("go")
    assert ran == []


# An older release meets a newer one's events

NEWER = {
    "type": lambda event: event | {"type": "signalled"},
    "format": lambda event: event | {"v": 3},
    "field": lambda event: event | {"priority": 1},
    "ruling": lambda event: event | {"ruling": {"phase": "close"}},
    "state": lambda event: event | {"ruling": {"row": {"trigger": "wait", "source": "finished", "dest": "waiting"}}},
}


def as_stored(event):
    text = json.dumps(event)
    return f'{text[:-1]},"sum":"{crc32(text.encode()):08x}"}}'


@pytest.mark.parametrize("change", NEWER)
def test_a_newer_event_is_named_and_nothing_is_harmed(store, change):
    agent = Agent(client=ScriptedModel(lambda request: "Hello"))
    runs = agent.runs
    for run_id in ("other", "r"):
        agent.run("go", run_id=run_id)
    runs.send("r", "Later")
    body = as_stored(NEWER[change]({"type": "noted", "v": 2, "at": 1.0, "message": "Later"}))
    runs.store.write(lambda t: t.execute(f"UPDATE events SET body = {t.ARG} WHERE run = 'r' AND seq = 3", (body,)))

    def saved():
        return runs.store.read(lambda tables: (tables.row("r"), tables.bodies("r", 0, 99)), None)

    before = saved()
    attempts = [
        lambda: runs.get("r"),
        lambda: runs.send("r", "More"),
        lambda: runs.cancel("r"),
        lambda: runs.fork("r"),
        lambda: runs.export("r", "r.jsonl"),
        lambda: agent.resume("r", message="More"),
        lambda: agent.run("go", run_id="r"),
    ]
    for attempt in attempts:
        with pytest.raises(StoreError, match=r"event 3: a newer stateloop wrote it.*upgrade stateloop"):
            attempt()
    assert (len(runs.reindex()), runs.prune(older_than=timedelta(0))) == (1, ["other"])
    assert (saved(), Path("r.jsonl").exists()) == (before, False)


@pytest.mark.parametrize("change", NEWER)
def test_so_is_one_in_an_export(change):
    scripted("Hello").run("go", run_id="r")
    lines = [json.loads(line) for line in Runs().export_lines("r")]
    lines[2]["event"] = NEWER[change](lines[2]["event"])
    Path("r.jsonl").write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
    with pytest.raises(InvalidRecording, match=r"line 3: .*needs a newer stateloop"):
        Runs(":memory:").load("r.jsonl")


def test_a_run_whose_sub_agent_has_one_is_not_pruned():
    agent = scripted(call("helper", task="Help."), "Helped", "Done", tools=[Agent(name="helper").as_tool()])
    agent.run("go", run_id="r")
    body = as_stored({"type": "signalled"})
    agent.runs.store.write(lambda t: t.execute("UPDATE events SET body = ? WHERE run != 'r' AND seq = 2", (body,)))
    assert agent.runs.prune(older_than=timedelta(0)) == []


def test_no_free_text_of_an_event_escapes_redaction_by_its_name():
    texts = {
        name
        for kind in get_args(events.AnyEvent)
        for name, field in kind.model_fields.items()
        if str in (field.annotation, *get_args(field.annotation))
    }
    assert texts & STRUCTURE == {"run_id", "agent", "parent", "child", "nonce"}
