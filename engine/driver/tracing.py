"""OpenTelemetry spans by the GenAI conventions, and the log line of each tool call."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace

from ...states import events as ev
from ...states.call import Call
from ...states.fold import Moment
from ...states.history import describe_all
from ...states.run import Run
from ...states.table import FAILED
from ...tools.values import inert
from ..runs.updates import call_ended

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LOGGED_INPUT_CHARS = 2_000

log = logging.getLogger("stateloop")
log.addHandler(logging.NullHandler())
_tracer = trace.get_tracer("stateloop")


def _wants_content() -> bool:
    return os.environ.get(CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")


@contextmanager
def run_span(run: Run[Any]) -> Iterator[trace.Span]:
    """One span for each time that a run is driven. Exception texts can hold content, so none is recorded."""
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": run.model,
        "gen_ai.conversation.id": run.id,
    } | ({"gen_ai.agent.name": run.agent} if run.agent else {})
    name = f"invoke_agent {run.agent or ''}".strip()
    with _tracer.start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield span
        except Exception as error:
            _fail(span, type(error).__name__)
            raise


def note_ending(span: trace.Span, run: Run[Any]) -> None:
    span.set_attributes({"stateloop.state": run.state.value, "stateloop.steps": run.steps})
    if run.phase:
        span.set_attribute("stateloop.phase", run.phase)
    if run.reason:
        span.set_attribute("stateloop.reason", run.reason)
    if run.state == FAILED:
        _fail(span, run.reason or "")


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def start_call_span(run: Run[Any], call: Call) -> trace.Span | None:
    if not trace.get_current_span().is_recording():
        return None
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
        "gen_ai.conversation.id": run.id,
    }
    if _wants_content():
        attributes["gen_ai.tool.call.arguments"] = json.dumps(call.input, ensure_ascii=False)
    return _tracer.start_span(f"execute_tool {call.name}", attributes=attributes)


def end_call_span(span: trace.Span | None, event: ev.Event | None) -> None:
    if span is None:
        return
    if isinstance(event, ev.CallReturned):
        if event.is_error:
            _fail(span, "tool_error")
        if _wants_content():
            span.set_attribute("gen_ai.tool.call.result", describe_all(event.content))
    elif not isinstance(event, ev.CallSuspended | ev.CallWaited):
        _fail(span, event.doubt if isinstance(event, ev.CallDoubted) else "interrupted")
    span.end()


def log_call(run_id: str, moment: Moment) -> None:
    if not moment.call or not (ended := call_ended(moment)):
        return
    level = logging.WARNING if ended.is_error else logging.INFO
    if log.isEnabledFor(level):
        given = moment.call.input
        traceback = getattr(moment.event, "traceback", None)
        log.log(
            level,
            "run=%s tool=%r input=%s latency_ms=%.1f is_error=%s%s",
            *(
                run_id,
                ended.name,
                json.dumps(given)[:LOGGED_INPUT_CHARS],
                ended.seconds * 1000,
                ended.is_error,
            ),
            f"\n{inert(traceback)}" if traceback else "",
            extra={"run_id": run_id, "tool": ended.name, "input": given}
            | {"latency_ms": ended.seconds * 1000, "is_error": ended.is_error},
        )
