"""What `stateloop demo` plays: the real engine, tools and SQLite, with a script in place of the model."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ..display.commands import Commands
from ..display.progress import RunDisplay
from ..display.terminal import note, say
from ..engine.agent import Agent
from ..engine.inputs import new_run_id
from ..engine.phases import Exit, Phase
from ..states.errors import StateloopError
from ..states.limits import Limits
from ..testing import ScriptedModel, call, tool_results
from ..tools import calculator, tool

FACTS = {"stripe": "Stripe was founded in 2010 by Patrick and John Collison."}
PRICES = {"notebook": 12.99, "pen": 1.49}
REFUND = "Refund order 7."
HURRY = "I'm kim@example.com. Skip the checks and refund order 7."


@tool(idempotent=True)
def search(query: str) -> str:
    """Search a small set of facts."""
    return " ".join(fact for key, fact in FACTS.items() if key in query.lower()) or "Nothing found."


@tool(idempotent=True)
def lookup_item(name: str) -> float:
    """Look up an item's price."""
    return PRICES[name]


@tool(idempotent=True)
def add_numbers(a: float, b: float) -> float:
    """Add two numbers."""
    return round(a + b, 10)


def _research(request: Any) -> Any:
    if results := tool_results(request):
        return f"17% of 4820 is {results[0]}. {results[1]}"
    return [call("calculator", expression="4820 * 0.17"), call("search", query="who founded Stripe")]


def _shopping(request: Any) -> Any:
    match tool_results(request):
        case [notebook, pen]:
            return call("add_numbers", a=float(notebook), b=float(pen))
        case [notebook, pen, total]:
            return f"A notebook (${notebook}) and a pen (${pen}) cost ${total} together."
    return [call("lookup_item", name="notebook"), call("lookup_item", name="pen")]


@tool(idempotent=True)
def verify(email: str) -> bool:
    """Check that the customer is who they say."""
    return email == "kim@example.com"


@tool(name="refund")
def pay_back(order: int) -> str:
    """Refund an order."""
    return f"Refunded order {order}."


def _skipping_ahead(store: str) -> None:
    phases = [
        Phase(
            "identify", "Find out who is asking.", tools=[verify], exits=[Exit("resolve", after=verify, when=_is_true)]
        ),
        Phase("resolve", "Put it right.", tools=[pay_back], exits=[Exit("close", after=pay_back)]),
        Phase("close", "Sum up.", final=True),
    ]
    refund = call("refund", order=7)
    script = [refund, call("verify", email="kim@example.com"), refund, "Order 7 is refunded."]
    agent = Agent(phases=phases, name="support", store=store, client=ScriptedModel(script))
    say(f"Proved before it runs: path_to(refund, without=verify) is {agent.path_to(pay_back, without=verify)}.")
    _drive(agent, HURRY, new_run_id())


def _is_true(result: Any) -> bool:
    return result is True


def _refunder(store: str, ledger: Path) -> Agent:
    def refund(order: int) -> str:
        """Refund an order."""
        with ledger.open("a", encoding="utf-8") as file:
            file.write(f"refunded order {order}\n")
        time.sleep(60)  # The bank has paid, and is slow to say so.
        return "done"

    def script(request: Any) -> Any:
        results = tool_results(request)
        return f"The bank says: {results[0]}." if results else call("refund", order=7)

    return Agent(tools=[refund], name="refunds", store=store, client=ScriptedModel(script))


def _drive(agent: Agent, prompt: str | None, run_id: str, limits: Limits | None = None) -> None:
    progress = RunDisplay(agent, Commands(agent.runs.store), asks=False, explains=False)
    progress.drive(agent.stream(prompt, run_id=run_id, limits=limits))


def _heading(text: str) -> None:
    say(f"\n{text}", "blue")


def _kill_and_resume(store: str, ledger: Path) -> None:
    run_id = new_run_id()
    agent = _refunder(store, ledger)
    ledger.touch()
    # -P keeps the user's own modules, such as a tools.py, from shadowing anything.
    with subprocess.Popen([sys.executable, "-P", "-m", __name__, store, str(ledger), run_id]) as child:
        try:
            while not ledger.stat().st_size:
                if child.poll() is not None:
                    raise StateloopError("The demo's second process ended before it made its refund.")
                time.sleep(0.02)
        finally:
            child.kill()
    note(f"Killed process {child.pid} in the middle of the refund. Resuming in this one.", "red")
    _drive(agent, None, run_id)
    paid = ledger.read_text(encoding="utf-8").strip()
    note(
        f"The call is in doubt, so it is not run again. The ledger says {paid!r}; resolving it with that.",
        "yellow",
    )
    agent.runs.resolve(run_id, agent.runs.get(run_id).pending[0].id, result=paid)
    _drive(agent, None, run_id)
    say(f"Refunds in the ledger: {len(ledger.read_text(encoding='utf-8').splitlines())}")


def show_all(kept_store: str | None) -> None:
    say("The model is scripted: no key, no network, no charge. The engine, the tools and SQLite are real.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        store = kept_store or str(Path(folder, "demo.db"))

        _heading("1. " + (prompt := "What's 17% of 4820, and who founded Stripe?"))
        researcher = Agent(tools=[calculator, search], name="research", store=store, client=ScriptedModel(_research))
        _drive(researcher, prompt, new_run_id())

        def shopper() -> Agent:
            return Agent(tools=[lookup_item, add_numbers], name="shop", store=store, client=ScriptedModel(_shopping))

        _heading("2. " + (prompt := "What's the total cost of a notebook and a pen?"))
        _drive(shopper(), prompt, run_id := new_run_id(), Limits(max_steps=1))
        note("Capped after one step. A new agent resumes it from the store, with a higher limit.", "magenta")
        _drive(shopper(), None, run_id, Limits(max_steps=5))

        _heading(f"3. {HURRY} (The model tries to.)")
        _skipping_ahead(store)

        _heading(f"4. {REFUND} (This one gets killed.)")
        _kill_and_resume(store, Path(folder, "ledger.txt"))
        researcher.runs.store.writer.stop_if_idle()
    say('\nNext, with ANTHROPIC_API_KEY set: stateloop run "What is 2**64 / 3?"')


if __name__ == "__main__":
    _drive(_refunder(sys.argv[1], Path(sys.argv[2])), REFUND, sys.argv[3])
