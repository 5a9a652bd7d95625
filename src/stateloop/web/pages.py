"""The routes."""

import asyncio
import secrets
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ..display import formats
from ..display.commands import Commands
from ..display.descriptions import activity
from ..engine.agent import Agent
from ..engine.driver.session import Session
from ..engine.driver.start import Order
from ..engine.runs.api import Runs
from ..engine.runs.controls import is_past, unread_around
from ..engine.runs.index import RunInfo
from ..states.caps import room_to_go_on
from ..states.errors import InvalidInput, RunBusy, RunNotFound, StateloopError, StoreError
from ..states.readiness import is_due, needs, next_deadline
from ..states.table import PAUSED, State
from ..tools.values import inert
from . import pictures
from .actions import Form, act, whole_number
from .conversation import PAGE_STEPS, conversation, move_of

HERE = Path(__file__).parent
PAGE_RUNS = 50
REMEMBERED_FORMS = 10_000
WINDOWS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
STATUSES = {RunNotFound: 404, InvalidInput: 400, StoreError: 500}
STOPPING = ("pause", "cancel", "fork")


def link(path: str, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Direction overrides could make arguments read as something that they are not.
        finalize=lambda value: inert(value) if type(value) is str else value,
    )
    templates.globals |= {"formats": formats, "pictures": pictures, "activity": activity, "link": link}
    templates.globals |= {"states": list(State), "windows": WINDOWS, "page_steps": PAGE_STEPS, "move_of": move_of}
    templates.globals["is_past"] = is_past
    templates.globals["once"] = lambda: secrets.token_hex(8)
    templates.filters["clock"] = lambda at: datetime.fromtimestamp(at).strftime("%d %b %H:%M")
    return templates


class Inspector:
    def __init__(self, runs: Runs, agent: Agent[Any] | None) -> None:
        self._runs = runs
        self._agent = agent
        self._templates = _templates()
        self._answers: dict[str, str] = {}  # By each form's one-time token.
        self._troubles: dict[str, str] = {}  # By run: why it could not be carried on from here.
        self._driving: set[asyncio.Task[None]] = set()

    def app(self) -> Starlette:
        routes = [
            Route("/", self._list),
            Route("/run", self._run),
            Route("/tools", self._tools),
            Route("/version", lambda request: PlainTextResponse(self._version(self._info(request)))),
            Route("/result", self._result),
            Route("/recording", self._recording),
            Route("/act", self._act, methods=["POST"]),
            Mount("/static", StaticFiles(directory=HERE / "static")),
        ]
        return Starlette(routes=routes, exception_handlers={StateloopError: self._error}, lifespan=self._lifespan)

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        yield
        for task in self._driving:
            task.cancel()
        await asyncio.gather(*self._driving, return_exceptions=True)

    def _page(self, name: str, status: int = 200, **values: Any) -> Response:
        page = self._templates.get_template(f"{name}.html").render(values, page=name, store=self._runs.store.name)
        return HTMLResponse(page, status)

    def _error(self, request: Request, error: Exception) -> Response:
        return self._page("error", _status(error), message=str(error))

    def _info(self, request: Request) -> RunInfo:
        return self._runs.info(request.query_params.get("id", ""))

    def _version(self, info: RunInfo) -> str:
        return f"{info.events}-{activity(info)}-{info.id in self._troubles}"

    def _list(self, request: Request) -> Response:
        chosen = {name: request.query_params.get(name, "").strip() for name in ("state", "agent", "since")}
        number = whole_number(request.query_params.get("page")) or 1
        where: dict[str, Any] = {"agent": chosen["agent"] or None, "since": WINDOWS.get(chosen["since"])}
        waiting = []
        if number == 1 and chosen["state"] in ("", PAUSED):
            for reason in ("in-doubt", "crashed", "approval"):
                waiting += self._runs.list(state=PAUSED, reason=reason, limit=PAGE_RUNS, **where)
        found = self._runs.list(state=chosen["state"] or None, limit=PAGE_RUNS, page=number, **where)
        shown = {info.id for info in waiting}
        rest = [info for info in found if info.id not in shown]
        demo = shlex.join(["stateloop", "demo", "--store", self._runs.store.name])
        return self._page(
            "runs",
            demo_command=demo,
            waiting=waiting,
            rest=rest,
            chosen=chosen,
            number=number,
            more=len(found) == PAGE_RUNS,
        )

    def _run(self, request: Request) -> Response:
        said = self._answers.get(request.query_params.get("said", ""))
        return self._run_page(self._info(request), whole_number(request.query_params.get("step")), said)

    def _run_page(self, info: RunInfo, step: int | None, said: str | None, status: int = 200) -> Response:
        last = info.steps if step is None else min(step, info.steps)
        talk = conversation(self._runs.store, info.id, last, is_latest=last == info.steps)
        run = talk.run
        at_rest = not (info.live or info.queued)
        is_overdue = is_past(next_deadline(run))
        is_held_up = run.pending and needs(run) == "decision" and not is_overdue
        can_resume = at_rest and not info.parent and not is_held_up and needs(run) != "message"
        return self._page(
            "run",
            status,
            info=info,
            talk=talk,
            is_latest=last == info.steps,
            version=self._version(info),
            said=said,
            refused=status != 200,
            trouble=self._troubles.get(info.id) if at_rest else None,
            can_resume=can_resume and not run.origin.redacted,
            notes=unread_around(self._runs.store, run) if run.pending else [],
            room=room_to_go_on(run),
            is_ready=is_due(run) or is_overdue,
            resumes_here=run.steering.submitted or self._drives(info),
            command=Commands(self._runs.store).ways_on(run)[-1],
        )

    def _tools(self, request: Request) -> Response:
        since = request.query_params.get("since", "")
        since = since if since in WINDOWS else "7d"
        return self._page("tools", stats=self._runs.stats(since=WINDOWS[since]), since=since)

    def _result(self, request: Request) -> Response:
        return PlainTextResponse(self._runs.original(self._info(request).id, request.query_params.get("call", "")))

    def _recording(self, request: Request) -> Response:
        info = self._info(request)
        name = "".join(c if c.isascii() and c.isalnum() else "-" for c in info.id)
        headers = {"Content-Disposition": f'attachment; filename="{name}.jsonl"'}
        return StreamingResponse(self._runs.export_lines(info.id), media_type="application/jsonl", headers=headers)

    async def _act(self, request: Request) -> Response:
        body = (await request.body()).decode(errors="replace")
        form = {name: value.replace("\r\n", "\n") for name, value in parse_qsl(body)}
        once = form.get("once", "")
        try:
            if not once or once in self._answers:
                raise StateloopError("That form was sent already, so nothing was done a second time.")
            self._answers[once] = ""
            if len(self._answers) > REMEMBERED_FORMS:
                del self._answers[next(iter(self._answers))]
            run_id, self._answers[once] = await run_in_threadpool(act, self._runs, form)
            if form["action"] not in STOPPING:
                await self._carry_on(run_id, form)
        except StateloopError as error:
            info = await run_in_threadpool(self._runs.info, form.get("id", ""))
            return await run_in_threadpool(self._run_page, info, None, str(error), _status(error))
        return RedirectResponse(link("/run", id=run_id, said=once), 303)

    def _drives(self, info: RunInfo) -> bool:
        return self._agent is not None and self._agent.name == info.agent

    async def _carry_on(self, run_id: str, form: Form) -> None:
        run = await run_in_threadpool(self._runs.get, run_id)
        asked = form["action"] == "resume"
        while run.parent:
            run = await run_in_threadpool(self._runs.get, run.parent)
        if run.steering.submitted:
            if asked:
                await run_in_threadpool(self._runs.requeue, run.id)
        elif self._agent and self._agent.name == run.agent:
            session = Session(self._agent.config, self._runs.store, Order(run.id, unattended=not asked))
            task = asyncio.create_task(self._drive(session))
            self._driving.add(task)
            task.add_done_callback(self._driving.discard)
        elif asked:
            raise InvalidInput("This page does not have the run's agent. Start it with --app, or use the command.")

    async def _drive(self, session: Session) -> None:
        self._troubles.pop(session.order.run_id, None)
        try:
            await session.run()
        except RunBusy:
            pass  # Its driver will see the change.
        except Exception as error:
            self._troubles[session.order.run_id] = str(error)


def _status(error: Exception) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 409)
