"""A test suite to copy. It needs no key: run `pytest` in this folder.

The recording here was made with a scripted model. `pytest --stateloop-record` makes it anew from the real API.
"""

from support import agent, refunded

from stateloop.testing import ScriptedModel, api_error, call, crash_at_every_step


def scripted(*steps):
    return agent.using(client=ScriptedModel(steps), store=":memory:")


def test_a_large_refund_waits_for_a_person():
    run = scripted(call("refund", order_id="7", amount=80)).run("Refund order 7")
    assert (run.reason, run.pending[0].name) == ("approval", "refund")


def test_an_overloaded_api_is_outlasted():
    assert scripted(api_error(529), "Hello").run("Hi").output == "Hello"


def test_no_crash_refunds_twice():
    small_refund = scripted(call("refund", order_id="7", amount=5), "Done")
    for run in crash_at_every_step(small_refund, "Refund 5 on order 7", reset=refunded.clear):
        assert refunded == ["7"] or (refunded, run.reason) == ([], "in-doubt")


def test_the_recorded_refund_still_goes_the_same_way(recorded):
    def approve(agent, run):
        agent.runs.approve(run.id, run.pending[0].id, by="test")
        agent.resume(run.id)

    trace = recorded(agent, "Refund order 7 in full", then=approve, live_tools=True)
    assert [call.name for call in trace.calls] == ["lookup_order", "refund"]
    assert "paused" in trace.states
