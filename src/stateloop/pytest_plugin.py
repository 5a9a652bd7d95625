"""The pytest plugin. It imports nothing of stateloop until its fixture or an option is used."""

import re
import shlex
from collections.abc import Callable
from hashlib import sha256
from itertools import count
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--stateloop-record",
        action="store_true",
        help="run the agents in tests that use `recorded` for real, and save their recordings",
    )
    parser.addoption(
        "--stateloop-coverage",
        action="store_true",
        help="report the phases, exits and tools that no test reached",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This early, since a conftest may build the agents."""
    if early_config.known_args_namespace.stateloop_coverage:
        early_config.pluginmanager.register(_CoveragePlugin(), "stateloop-coverage")


class _CoveragePlugin:
    def __init__(self) -> None:
        from .engine.observers import OBSERVERS
        from .testing.coverage import Coverage

        self._coverage = Coverage()
        self._observers = OBSERVERS
        OBSERVERS.append(self._coverage.observe)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # Under pytest-xdist each worker reports to the first process.
        getattr(session.config, "workeroutput", {})["stateloop"] = self._coverage.reached

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._coverage.add(getattr(node, "workeroutput", {}).get("stateloop", {}))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("stateloop coverage")
        for line in list(self._coverage.report()) or ["No agent with phases or tools ran in this process."]:
            terminalreporter.write_line(line)

    def pytest_unconfigure(self) -> None:
        self._observers.remove(self._coverage.observe)


@pytest.fixture
def recorded(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """`recorded(agent, prompt)` replays this test's recording and returns its `Trace`.

    With --stateloop-record it first runs the agent and saves the recording. `then(agent, run)` is called at
    that point only, to approve, resume or follow up. `data` goes to `run`, `redact` to `export`, and other
    options to `replay`.
    """
    uses = count(1)
    name = request.node.nodeid.partition("::")[2]
    stem = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-")[:100]
    if stem != name:  # Parameters can differ only in what was just dropped.
        stem += "-" + sha256(name.encode()).hexdigest()[:8]

    def use(agent: Any, prompt: Any, *, then: Any = None, redact: Any = True, data: Any = None, **options: Any) -> Any:
        from .engine.driver import sync
        from .engine.inputs import checked_content, checked_data
        from .engine.replay.replay import replay
        from .engine.runs.recording import read_export
        from .engine.runs.timeline import trace_of

        number = next(uses)
        path = request.path.parent / "recordings" / request.path.stem / f"{stem}{f'.{number}' * (number > 1)}.jsonl"
        if request.config.getoption("--stateloop-record"):
            recorder = agent.using(store=":memory:")
            run = recorder.run(prompt, run_id=stem, deps=options.get("deps"), data=data)
            if then:
                then(recorder, run)
            if (run := recorder.runs.get(run.id)).reason == "api-error":
                pytest.fail(f"Nothing was recorded. {run.explain()}", pytrace=False)
            recorder.runs.export(run.id, path, redact=redact)
            options["live_tools"] = False  # They have only just run.
        elif not path.exists():
            command = f"pytest --stateloop-record {shlex.quote(request.node.nodeid)}"
            pytest.fail(f"There is no recording {path}. Make it with: {command}", pytrace=False)
        content = checked_content("The prompt", prompt)
        configs = [each.config for each in (*options.pop("earlier", ()), agent)]
        seed = checked_data(data or {})
        run = sync.call(replay(configs, agent.runs.store, path, prompt=content, data=seed, **options))
        trace = trace_of(read_export(path).events)
        trace.run = run
        return trace

    return use
