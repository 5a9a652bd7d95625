"""What real libraries raise, and whether it leaves a call in doubt."""

import asyncio
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import anthropic
import httpx
import httpx2
import psutil
import psycopg
import pytest
import requests
from helpers import assert_replays, by_turn, contents, lines, python, start, until, write
from requests.adapters import HTTPAdapter, Retry
from servers import free_port

from stateloop import Agent, Runs, ToolContext, tool
from stateloop.testing import ScriptedModel, call

PATIENCE = 0.3


def answer(status):
    return lambda peer: peer.sendall(b"HTTP/1.1 %d X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n" % status)


BANKS = {
    "silent": lambda peer: peer.recv(1),
    "hangs up": lambda peer: None,
    "resets": lambda peer: peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)),
    "stops halfway": lambda peer: peer.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nchar"),
    "stalls halfway": lambda peer: peer.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nchar") or peer.recv(1),
    "gateway timeout": answer(504),
    "declines": answer(402),
}
PLAIN = ("declines", "refuses")


@contextmanager
def bank(manner):
    """Yields a URL, and the requests that have reached it."""
    reached = []
    if manner == "refuses":
        yield f"http://127.0.0.1:{free_port()}/", reached
        return

    def serve():
        with suppress(OSError):
            while True:
                with server.accept()[0] as peer:
                    reached.append(peer.recv(65_536))
                    BANKS[manner](peer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}/", reached
        server.shutdown(socket.SHUT_RDWR)


async def with_aiohttp(url):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=PATIENCE), raise_for_status=True) as session:
        await (await session.post(url)).read()


async def with_async_httpx(url):
    async with httpx.AsyncClient(timeout=PATIENCE, verify=False) as client:
        (await client.post(url)).raise_for_status()


def with_an_sdk(url):
    http = httpx2.Client(verify=False)
    client = anthropic.Anthropic(api_key="dummy", base_url=url, max_retries=0, timeout=PATIENCE, http_client=http)
    client.get("/", cast_to=object)


CLIENTS = {
    "httpx": lambda url: httpx.post(url, timeout=PATIENCE, verify=False).raise_for_status(),
    "async httpx": with_async_httpx,
    "requests": lambda url: requests.post(url, timeout=PATIENCE).raise_for_status(),
    "aiohttp": with_aiohttp,
    "urllib": lambda url: urllib.request.urlopen(url, timeout=PATIENCE).read(),
    "an SDK": with_an_sdk,
}


class PaymentError(Exception):
    pass


def outcome(effect, **options):
    """Whether one call to `effect` ends as a doubt or as an error result."""
    agent = Agent(
        tools=[tool(lambda: effect(), name="charge", **options)],
        client=ScriptedModel([call("charge"), "ok"]),
        store=":memory:",
    )
    run = agent.run("go")
    (made,) = agent.runs.trace(run.id).calls
    assert made.traceback
    return run.reason or ("error" if made.is_error else "result")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("manner", [*BANKS, "refuses"])
@pytest.mark.slow
def test_an_http_failure_is_a_doubt_if_the_request_may_have_landed(client, manner):
    with bank(manner) as (url, reached):
        assert outcome(lambda: CLIENTS[client](url)) == ("error" if manner in PLAIN else "in-doubt")
        assert len(reached) == (manner != "refuses")


def explicitly(error):
    raise PaymentError("declined") from error


def by_the_way(error):
    raise PaymentError("declined")


def hidden(error):
    raise PaymentError("declined") from None


def grouped(error):
    raise ExceptionGroup("charges", [ValueError(), error]) from None


@pytest.mark.parametrize("wrap", [explicitly, by_the_way, hidden, grouped, "held", "listed", "quoted"])
@pytest.mark.parametrize(("manner", "expected"), [("hangs up", "in-doubt"), ("refuses", "error")])
def test_however_a_library_wraps_it(wrap, manner, expected):
    def charge():
        try:
            CLIENTS["requests"](url)
        except Exception as error:
            held = error
            if callable(wrap):
                wrap(error)
        raise PaymentError("declined", {"held": held, "listed": [held], "quoted": str(held)}[wrap])

    with bank(manner) as (url, _):
        assert outcome(charge) == expected


@pytest.mark.parametrize("client", ["httpx", "requests", "urllib"])
@pytest.mark.parametrize("manners", [("silent", "refuses"), ("refuses", "silent")])
def test_a_refusal_on_one_try_does_not_clear_the_other(client, manners):
    def charge():
        try:
            CLIENTS[client](first)
        except Exception:
            CLIENTS[client](second)

    with bank(manners[0]) as (first, _), bank(manners[1]) as (second, _):
        assert outcome(charge) == "in-doubt"


def test_a_gateway_timeout_that_requests_has_retried_is_a_doubt():
    session = requests.Session()
    session.mount("http://", HTTPAdapter(max_retries=Retry(1, status_forcelist=[504], allowed_methods=None)))
    with bank("gateway timeout") as (url, _):
        assert outcome(lambda: session.post(url)) == "in-doubt"


@pytest.mark.parametrize("client", ["httpx", "async httpx", "requests", "an SDK"])
def test_a_timeout_while_connecting_is_a_plain_failure(client):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        assert outcome(lambda: CLIENTS[client](f"http://127.0.0.1:{full.getsockname()[1]}/")) == "error"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("SELECT pg_terminate_backend(pg_backend_pid())", "in-doubt"),
        ("cut the line", "in-doubt"),
        ("SELECT 1 / 0", "error"),
        ("SET statement_timeout = 10; SELECT pg_sleep(5)", "error"),
        ("refused", "error"),
    ],
)
def test_what_psycopg_raises(postgres, statement, expected):
    def charge():
        url = f"postgresql://127.0.0.1:{free_port()}" if statement == "refused" else postgres.url()
        with psycopg.connect(url, autocommit=True) as db, socket.socket(fileno=os.dup(db.fileno())) as line:
            if statement == "cut the line":
                threading.Timer(0.1, line.shutdown, [socket.SHUT_RDWR]).start()
                db.execute("SELECT pg_sleep(5)")
            for part in statement.split(";"):
                db.execute(part)

    assert outcome(charge) == expected


def in_a_pool_that_dies():
    with ProcessPoolExecutor(1) as pool:
        pool.submit(os._exit, 1).result()


async def too_slow():
    await asyncio.wait_for(asyncio.sleep(9), 0.01)


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (lambda: subprocess.run(["sleep", "9"], timeout=0.1), "in-doubt"),
        (lambda: subprocess.run("kill -9 $$", shell=True, check=True), "in-doubt"),
        (lambda: subprocess.run("sh -c 'kill $$'; exit $?", shell=True, check=True), "in-doubt"),
        (lambda: subprocess.run(["timeout", "0.1", "sleep", "9"], check=True), "in-doubt"),
        (in_a_pool_that_dies, "in-doubt"),
        (too_slow, "in-doubt"),
        (lambda: subprocess.run("exit 2", shell=True, check=True), "error"),
        (lambda: subprocess.run(["no-such-program"]), "error"),
        (lambda: {}["timeout"], "error"),
        (lambda: sys.exit(2), "error"),
    ],
)
def test_what_subprocesses_and_ordinary_mistakes_raise(effect, expected):
    assert outcome(effect) == expected


def test_an_error_that_the_caller_was_handling_is_not_the_tools():
    try:
        raise TimeoutError
    except TimeoutError:
        assert outcome(lambda: 1 / 0, inline=True) == "error"


def test_a_charge_that_timed_out_is_not_made_again_under_a_new_key(make):
    def charge(ctx: ToolContext):
        httpx.post(url, headers={"idempotency-key": ctx.idempotency_key}, timeout=PATIENCE, verify=False)

    with bank("silent") as (url, reached):
        assert (make(call("charge"), tools=[charge]).run("go").reason, len(reached)) == ("in-doubt", 1)
        reached.clear()
        agent = make(call("charge"), call("charge"), "ok", tools=[tool(charge, idempotent=True)])
        run = agent.run("go")
        assert (run.output, len(reached), len(set(reached))) == ("ok", 2, 1)
        assert "may have taken effect" in contents(run)[0]
        assert_replays(agent, run.id)


DEPLOY = """
    import asyncio, subprocess, sys
    from stateloop import Agent
    from stateloop.tools import running

    running.SIGNAL_SECONDS = 0.8  # The machine may be busy.

    def deploy():
        script = "trap 'exit 1' INT; echo deployed >> ledger; while [ ! -e go-on ]; do sleep 0.02; done"
        if subprocess.run(script, shell=True).returncode:
            raise RuntimeError("the deploy failed")

    agent = Agent(tools=[deploy])
    run = agent.run("go", run_id="r") if sys.argv[1] == "sync" else asyncio.run(agent.arun("go", run_id="r"))
    print(run.reason)
"""


@pytest.mark.parametrize("api_kind", ["sync", "async"])
@pytest.mark.slow
def test_ctrl_c_that_also_ends_a_tools_subprocess_leaves_a_doubt(api, api_kind):
    api.always(by_turn(call("deploy"), call("deploy"), "ok"))
    write("app.py", DEPLOY)
    as_in_a_terminal = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start("app.py", api_kind, **as_in_a_terminal) as driver:
        until(lambda: lines("ledger"))
        # A terminal signals both at once, but the subprocess may well act on it first.
        [shell] = [child for child in psutil.Process(driver.pid).children() if "ledger" in child.cmdline()[-1]]
        shell.send_signal(signal.SIGINT)
        until(lambda: not shell.is_running())
        os.killpg(driver.pid, signal.SIGINT)
        driver.communicate()
    Path("go-on").touch()
    assert [call.reason for call in Runs().get("r").pending] == ["in-doubt"]
    assert (python("app.py", api_kind).stdout, lines("ledger")) == ("in-doubt\n", ["deployed"])
