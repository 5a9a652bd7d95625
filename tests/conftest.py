import gc
import os
import shutil

import pytest
from fake_api import KEY, FakeApi
from helpers import missing
from hypothesis import HealthCheck, settings
from servers import Postgres, Temporal, postgres_programs

from stateloop import Agent
from stateloop.engine.model import errors

pytest.register_assert_rewrite("simulation")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-slow", action="store_true", help="Leave out the tests that are marked slow.")


def is_slow(item):
    mark = item.get_closest_marker("slow")
    case = item.name.partition("[")[2].removesuffix("]")
    if "postgres" in (*item.fixturenames, *case.split("-")):
        return True
    return mark is not None and case != mark.kwargs.get("but")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--no-slow"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--no-slow"):
        terminalreporter.write_line("The slow tests were left out. For everything: STATELOOP_TEST_SIZE=full make test")


def pytest_collection_finish():
    gc.freeze()  # What is imported by now stays, so the collector need not walk it again and again.


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test, and no process that it starts, can reach a real API or the developer's own store."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "TEMPORAL_", "OTEL_")) or name in ("STATELOOP_STORE", "STATELOOP_APP"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setattr(errors, "FIRST_WAIT_SECONDS", 0.001)
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def api(monkeypatch, tmp_path):
    # The fake speaks plain HTTP, and loading the system's certificates is most of what a new client costs.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    server = FakeApi()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    yield server
    server.shutdown()
    server.server_close()
    assert server.refused == []


@pytest.fixture
def make(api):
    """An agent on the real SDK and the fake API. Any steps given become the API's script."""
    client = api.client()

    def make(*steps, **options):
        if steps:
            api.script(*steps)
        return Agent(**{"client": client} | options)

    return make


@pytest.fixture(scope="session")
def postgres():
    if not postgres_programs():
        missing("PostgreSQL is not installed")
    # Only a power cut could tell, and hundreds of databases are slow to make and remove once they reach the disk.
    with Postgres(fsync=False) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path, monkeypatch):
    """Makes each database in turn the default store, for this process and those that it starts."""
    on_postgres = request.param == "postgres"
    location = request.getfixturevalue("postgres").new_database() if on_postgres else str(tmp_path / "runs.db")
    monkeypatch.setenv("STATELOOP_STORE", location)
    return location


@pytest.fixture
def temporal(monkeypatch):
    if not shutil.which("temporal"):
        missing("the Temporal CLI is not installed")
    with Temporal() as server:
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        yield server


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
