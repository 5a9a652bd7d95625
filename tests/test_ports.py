"""The loop takes any pair of ports."""

import asyncio

from helpers import contents

from stateloop import Agent, Runs, tool
from stateloop.engine.driver import session
from stateloop.engine.driver.ports import ModelPort, ToolPort
from stateloop.states import events
from stateloop.testing import ScriptedModel, call, reply


class CannedTools(ToolPort):
    deps = None

    def start(self, run, call, screened, report):
        result = events.CallReturned(step=run.steps, position=call.position, content=f"canned {screened.arguments}")
        asyncio.get_running_loop().call_soon(report, result)


class CannedModel(ModelPort):
    async def ask(self, run):
        message = reply("Done") if run.steps else reply(call("pay", amount=5) | {"id": "call"})
        return events.Replied(message=message, seconds=0)

    def plan_compaction(self, run):
        return None


def payer(paid, client):
    def pay(amount: int):
        paid.append(amount)
        return "paid"

    return Agent(tools=[tool(pay)], client=client)


def test_the_real_model_with_other_tools(monkeypatch, api):
    paid = []
    monkeypatch.setattr(session, "LiveTools", lambda *arguments: CannedTools())
    api.script(call("pay", amount=5), "Done")
    run = payer(paid, api.client()).run("go")
    assert (run.output, contents(run), paid) == ("Done", ["canned {'amount': 5}"], [])


def test_the_real_tools_with_another_model(monkeypatch):
    paid = []
    monkeypatch.setattr(session, "LiveModel", lambda *arguments: CannedModel())
    run = payer(paid, ScriptedModel([])).run("go")
    assert (run.output, contents(Runs().get(run.id)), paid) == ("Done", ["paid"], [5])
