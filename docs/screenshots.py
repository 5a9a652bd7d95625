"""Screenshots of the inspector on scripted runs: `screenshots.py FOLDER`. docs/inspector.png is phases-light.png."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from unittest import mock

from playwright.sync_api import sync_playwright

from stateloop import Agent, Exit, Limits, OutcomeUnknown, Phase, tool
from stateloop.testing import ScriptedModel, call, reply, thinking


@tool(idempotent=True)
def lookup_order(order_id: str):
    time.sleep(random.uniform(0.01, 0.03))
    return {"id": order_id, "item": "Desk lamp", "total": 84.0, "charges": 2}


@tool(idempotent=True)
def payment_history(order_id: str):
    time.sleep(random.uniform(0.04, 0.06))
    return [{"charge": "ch_81", "amount": 84.0}, {"charge": "ch_82", "amount": 84.0}]


@tool(idempotent=True)
def track_parcel(order_id: str):
    time.sleep(0.012)
    if order_id != "old":
        raise ConnectionError("the carrier's API refused the connection")


@tool(approval=True)
def refund(charge: str, amount: float, reason: str): ...


def send_email(to: str):
    raise OutcomeUnknown("the mail server hung up")


def verify(email: str):
    return True


def said(step, *content):
    usage = {"input_tokens": 210, "cache_read_input_tokens": 2_400 * step, "output_tokens": 96 + 17 * step}
    return reply(*content, usage=usage)


def fill(store):
    def run(prompt, run_id, *steps, **options):
        policy = Agent(name="policy", client=ScriptedModel([said(1, "Duplicate charges are refunded in full.")]))
        tools = [lookup_order, payment_history, track_parcel, refund, send_email, policy.as_tool()]
        Agent(tools=tools, name="support", store=store, client=ScriptedModel(steps)).run(
            prompt, run_id=run_id, **options
        )

    def look(order):
        return [call(name, order_id=order) for name in ("lookup_order", "payment_history", "track_parcel")]

    clock = time.time
    for hours in range(160, 0, -4):
        with mock.patch("time.time", lambda hours=hours: clock() - hours * 3600):
            steps = said(1, *look("old" if hours > 30 else "new")), said(2, "It is on its way.")
            run(f"Where is order {4000 - hours}?", f"ticket-{1000 - hours}", *steps)
    run("Check last month's refunds", "audit-12", said(1, *look("old")), limits=Limits(max_steps=1))
    ask = said(1, call("policy", task="May we refund a duplicate charge?"))
    run(
        "Tell the customer about our policy", "ticket-1040", ask, said(2, call("send_email", to="customer@example.com"))
    )
    run(
        "I was charged twice for order 4821. Can you fix it?",
        "ticket-1041",
        said(1, thinking("Compare the order with its payments first."), "Let me look at that order.", *look("4821")),
        said(2, "There are two charges of 84.00 for one lamp. I will refund the second.",
             call("refund", charge="ch_82", amount=84.0, reason="duplicate charge")),
    )  # fmt: skip
    phases = [
        Phase("identify", tools=[verify], exits=[Exit("investigate", after=verify), "close"]),
        Phase("investigate", tools=[lookup_order, payment_history], exits=[Exit("resolve", approval=True), "close"]),
        Phase("resolve", tools=[refund], exits=[Exit("close", after=refund), "investigate"]),
        Phase("close", final=True),
    ]
    steps = [
        said(1, call("verify", email="customer@example.com")),
        said(2, "Let me look at that order.", *look("4907")[:2]),
        said(3, "There are two charges of 84.00 for one lamp, so a refund is due.", call("move_to", phase="resolve")),
    ]
    desk = Agent(phases=phases, name="desk", store=store, client=ScriptedModel(steps))
    desk.run("I was charged twice for order 4907. Can you fix it?", run_id="ticket-1042")


with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    command = [sys.executable, "-m", "stateloop", "ui", "--port", "0", "--store", f"{folder}/runs.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        link = server.stdout.readline().split()[-1]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def shoot(name, path, scheme="light", size=(1200, 780)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
            page.goto(link.replace("/?", path + ("&" if "?" in path else "?")))
            page.screenshot(path=f"{sys.argv[1]}/{name}-{scheme}.png")

        try:
            shoot("empty", "/")
            fill(f"{folder}/runs.db")
            pages = {"runs": "/", "run": "/run?id=ticket-1041", "doubt": "/run?id=ticket-1040", "tools": "/tools"}
            pages |= {"phases": "/run?id=ticket-1042", "capped": "/run?id=audit-12", "missing": "/run?id=x"}
            for name, path in pages.items():
                shoot(name, path)
                shoot(name, path, "dark")
                shoot(f"{name}-narrow", path, size=(390, 780))
        finally:
            server.terminate()
