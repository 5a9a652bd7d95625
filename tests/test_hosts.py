"""A paying agent inside the real programs that people run agents in. Their side is in hosts/."""

import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import pytest
from helpers import lines, turn
from hosts.checks import PROGRAMS, Host, answer, model, need, order_of, tell
from servers import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def host(api):
    with Host(api) as host:
        yield host


@pytest.fixture
def port():
    return free_port()


def orders(name, count):
    return [f"{name}-{number}" for number in range(count)]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def response(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", f"/{path}")
        with connection.getresponse() as reply:
            assert reply.status == 200
            yield reply


def get(port, path):
    with response(port, path) as reply:
        return reply.read().decode()


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


def six_users(port, name):
    theirs = orders(name, 6)
    assert at_once(partial(get, port), theirs) == [answer(order) for order in theirs]


@pytest.mark.parametrize("method", ["stream", "astream"])
def test_starlette_with_readers_who_leave(api, host, port, method):
    need("starlette", "uvicorn")

    def wordy(request):
        reply = model(request)
        is_long = "leaves" in order_of(request) and turn(request) == 0
        return ["Let me see. " * 1000, *reply] if is_long else reply

    def leave(order):
        with response(port, f"{method}/{order}") as reply:
            assert reply.read(11) == b"Let me see."

    def stay(order):
        assert get(port, f"{method}/{order}").splitlines() == [answer(order)] * 2  # The deltas, then the run.

    def resume(order):
        assert order not in lines("ledger")
        assert host.until(lambda: get(port, f"resume/{order}")) == answer(order)

    def work(name):
        leavers = orders(f"{name}-leaves", 2)
        at_once(leave, leavers)
        at_once(stay, orders(f"{name}-stays", 2))
        at_once(resume, leavers)

    api.always(wordy)
    server = host.start("-m", "uvicorn", "in_starlette:app", "--host=127.0.0.1", f"--port={port}")
    host.until(lambda: listening(port))
    host.rounds(work)
    stay("last")
    server.terminate()
    host.check()


def test_gunicorn_workers_forked_after_a_call(host, port):
    need("gunicorn")
    server = host.start("-m", "gunicorn", "in_gunicorn:app", "--preload", "--workers=3", f"--bind=127.0.0.1:{port}")
    host.until(lambda: listening(port))
    host.rounds(partial(six_users, port))
    server.terminate()
    host.check()


def test_celery_workers_forked_after_a_call(host):
    need("celery")
    from celery import Celery

    def work(name):
        for order in orders(name, 6):
            sender.send_task("serve", [order])
        host.expect(orders(name, 6))

    Path("queue").mkdir()
    folders = {"data_folder_in": "queue", "data_folder_out": "queue"}
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    worker = host.start("-m", "celery", "--app=in_celery", "worker", "--pool=prefork", "--concurrency=3", *alone)
    with Celery(broker="filesystem://", broker_transport_options=folders, set_as_current=False) as sender:
        host.rounds(work)
    worker.terminate()
    host.check()


def test_django_queries_under_gevent(host, port):
    need("django", "gevent")
    server = host.start(PROGRAMS / "in_gevent.py", port)
    host.until(lambda: listening(port))
    host.rounds(partial(six_users, port))
    server.terminate()
    host.check()


def test_a_process_pool_that_a_tool_forked(host):
    def work(name):
        for batch in (orders(f"{name}-a", 3), orders(f"{name}-b", 3)):
            tell(parent, batch)
            host.expect(batch)

    parent = host.start(PROGRAMS / "in_pool.py")
    host.rounds(work)
    parent.stdin.close()
    host.check()


def test_a_jupyter_kernel_that_is_interrupted(api, host):
    need("ipykernel", "jupyter_client")
    from jupyter_client import BlockingKernelClient

    asked = threading.Event()
    interrupted = threading.Event()

    def stalling(request):
        if order_of(request).endswith("cut") and turn(request) == 1:
            asked.set()
            interrupted.wait(60)
        return model(request)

    def outcome():
        reply = client.get_shell_msg(timeout=60)["content"]
        return reply.get("ename", "ok"), reply.get("evalue", "")

    def cell(code):
        client.execute(code)
        assert outcome() == ("ok", "")

    def work(name):
        cell(f"serve(agent, '{name}-sync')")
        cell(f"report(await agent.arun('{name}-async', run_id='{name}-async'))")
        asked.clear()
        interrupted.clear()
        client.execute(f"serve(agent, '{name}-cut')", stop_on_error=False)
        host.until(asked.is_set)
        os.killpg(kernel.pid, signal.SIGINT)  # As Jupyter's stop button does.
        assert outcome()[0] == "KeyboardInterrupt"
        interrupted.set()
        cell(f"report(agent.resume('{name}-cut'))")
        host.expect([f"{name}-sync", f"{name}-async", f"{name}-cut"])

    api.always(stalling)
    client = BlockingKernelClient(ip="127.0.0.1", connection_file=str(Path("kernel.json").resolve()))
    client.write_connection_file()
    kernel = host.start("-m", "ipykernel_launcher", "-f", client.connection_file, "--HistoryManager.enabled=False")
    host.until(lambda: listening(client.shell_port))
    client.start_channels(iopub=False, stdin=False, hb=False)
    try:
        cell("from payer import payer, report, serve; agent = payer()")
        host.rounds(work)
        client.execute("exit()")  # A shutdown by the control channel sometimes hangs in ipykernel itself.
        host.check()
    finally:
        client.stop_channels()


def test_streamlit_shows_what_an_inline_tool_set(host, port, browser):
    need("streamlit")

    def work(order):
        page.get_by_label("Order").fill(order)
        page.keyboard.press("Enter")
        page.get_by_text(answer(order)).wait_for()
        page.get_by_text(f"Remembered {order}.").wait_for()

    options = [
        "--server.address=127.0.0.1",
        f"--server.port={port}",
        "--server.headless=true",
        "--server.fileWatcherType=none",
        "--browser.gatherUsageStats=false",
    ]
    server = host.start("-m", "streamlit", "run", PROGRAMS / "in_streamlit.py", *options)
    host.until(lambda: listening(port))
    with browser.new_page() as page:
        page.goto(f"http://127.0.0.1:{port}")
        host.rounds(work)
    server.terminate()
    host.check()
