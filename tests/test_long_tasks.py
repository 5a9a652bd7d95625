import io
import itertools
import json
import random
import re
import time
import tracemalloc

import pytest
from helpers import assert_replays, by_turn, cli, lines, python, sized, start, until, write
from PIL import Image

from stateloop import Agent, InvalidInput, Limits, Runs, tool
from stateloop.engine.model import prices
from stateloop.engine.store.listing import Filter, listing
from stateloop.testing import ScriptedModel, api_error, call, crash_at_every_step, reply, thinking

TASK = "Read every page, and keep the codeword PELICAN."
MILLION = 1_000_000


def page(n: int, size: int = 4_000):
    return f"[page {n}] " + "lorem ipsum " * (size // 12)


def reader(pages, size=4_000, summary="Read up to [page {}] so far."):
    """A model that knows how far it has got only from what is in its context."""

    def respond(request):
        text = json.dumps(request["messages"][-3:])
        if "[page " not in text:
            text = json.dumps(request["messages"])
        last = int(text.rpartition("[page ")[2].partition("]")[0]) if "[page " in text else 0
        assert "PELICAN" in json.dumps(request["messages"][0])
        if request.get("tool_choice") == {"type": "none"}:
            return [thinking(), summary.format(last)]
        return [thinking(), call("page", n=last + 1, size=size)] if last < pages else "All read"

    return respond


def spending(**usage):
    return reply(call("page", n=1, size=10), usage={"input_tokens": 0, "output_tokens": 0} | usage)


def test_cost_counts_the_cache_server_tools_discards_and_compaction(make):
    cached = spending(
        input_tokens=MILLION,
        output_tokens=MILLION,
        cache_read_input_tokens=MILLION,
        cache_creation_input_tokens=2 * MILLION,
        cache_creation={"ephemeral_5m_input_tokens": MILLION, "ephemeral_1h_input_tokens": MILLION},
        server_tool_use={"web_search_requests": 100},
        iterations=[{"type": "message", "input_tokens": 9}],
    )
    discarded = reply("{", stop_reason="schema_enforcement_failed", usage={"output_tokens": MILLION})
    compacted = reply("ok", usage={"iterations": [{"type": "compaction", "input_tokens": MILLION}]})
    run = make(cached, discarded, compacted, tools=[page]).run("go")
    assert run.cost == pytest.approx((2 + 10 + 0.1 + 2.5 + 4 + 1) + 10 + 2)
    assert run.cache_savings == pytest.approx(3 * 2 - (0.1 + 2.5 + 4))
    assert run.usage.total_tokens == 7 * MILLION
    assert "20% of input read from the cache, which saved -$0.6000" in cli("show", run.id).stdout


@pytest.mark.parametrize(
    "model",
    ["claude-sonnet-5-6", "claude-haiku-5-5", "claude-fable-5-2", "us.anthropic.claude-haiku-4-5-20251001-v1:0"],
)
def test_prices_agree_with_the_price_list(model):
    import genai_prices

    rng = random.Random(model)
    for _ in range(200):
        size, speed = rng.choice([10, 1_000, 100_000, 400_000]), rng.choice([None, "standard", "fast"])
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        usage = {name: rng.choice([0, rng.randrange(size)]) for name in names}
        usage |= {"cache_creation": {"ephemeral_1h_input_tokens": usage[names[3]] // 3}, "speed": speed}
        usage |= {"server_tool_use": {"web_search_requests": rng.randrange(3)}}
        counted = genai_prices.extract_usage(
            {"model": "claude-sonnet-5-6", "usage": usage}, provider_id="anthropic"
        ).usage
        provider, context = "aws" if model.startswith("us.") else "anthropic", speed and {"speed": speed}
        listed = genai_prices.calc_price(counted, model, provider_id=provider, price_context=context)
        assert prices.price({"usage": usage}, model)[0] == pytest.approx(float(listed.total_price), rel=1e-9)


@pytest.mark.parametrize(
    ("limit", "reason"), [({"max_total_tokens": 2_500}, "max-total-tokens"), ({"max_cost": 0.025}, "max-cost")]
)
def test_a_budget_is_checked_before_each_call_and_kept_across_restarts(make, api, limit, reason):
    api.always(lambda request: spending(output_tokens=1_000))
    make(tools=[page]).run("go", run_id="r", limits=Limits(max_steps=1, **limit))
    agent = make(tools=[page])
    run = agent.resume("r", limits=Limits(max_steps=99))
    assert (run.reason, len(api.raw), agent.resume("r", message="more").reason, len(api.raw)) == (reason, 3, reason, 3)
    assert_replays(agent, "r")


def test_only_working_time_counts(make, monkeypatch):
    skipped, real = [0], time.time
    monkeypatch.setattr(time, "time", lambda: real() + skipped[0])

    @tool(approval=True)
    def work():
        skipped[0] += 600

    agent = make(call("work"), call("work"), tools=[work], limits=Limits(max_seconds=1_000))
    run = agent.run("go", run_id="r")
    for _ in range(2):
        skipped[0] += 86_400
        agent.runs.approve("r", run.pending[0].id)
        run = agent.resume("r")
    assert (run.reason, round(run.seconds, -2)) == ("max-seconds", 1_200)
    assert_replays(agent, "r")


def test_a_cost_cap_needs_a_price(make, api):
    with pytest.raises(InvalidInput, match="price of 'local-llama'"):
        make(model="local-llama", limits=Limits(max_cost=1)).run("go")
    agent = make("ok", model="local-llama")
    assert (agent.run("go", run_id="r").cost, len(agent.runs.list())) == (None, 1)
    with pytest.raises(InvalidInput, match="price"):
        agent.resume("r", message="more", limits=Limits(max_cost=1))


@pytest.mark.parametrize(
    ("cycle", "reason", "steps"),
    [
        (["a"], "max-repeats", 5),
        (["a", "b"], "max-repeats", 9),
        (["nope"], "max-repeats", 5),
        (["poll"], "max-steps", 25),
        (["flaky"], "max-steps", 25),
        (["progress"], "max-steps", 25),
    ],
)
def test_repeated_failures_are_capped_across_a_restart_and_polling_is_not(cycle, reason, steps):
    names, counter = itertools.cycle(cycle), itertools.count()
    functions = {
        "a": lambda: 1 / 0,
        "b": lambda: [][1],
        "poll": lambda: "pending",
        "flaky": lambda: 1 / (next(counter) % 3 // 2),
        "progress": lambda: {}[next(counter)],
    }
    tools = [tool(function, name=name) for name, function in functions.items()]
    agent = Agent(
        tools=tools,
        client=ScriptedModel(lambda request: [call(next(names))] * 2 if cycle == ["a"] else call(next(names))),
    )
    agent.run("go", run_id="r", limits=Limits(max_steps=3))
    run = agent.resume("r", limits=Limits(max_steps=25))
    assert (run.reason, run.steps) == (reason, steps)


def test_a_capped_run_can_give_one_last_answer(make, api):
    agent = make([thinking(), call("page", n=1)], "Best guess", tools=[page], limits=Limits(max_steps=1))
    agent.run("go", run_id="r")
    assert agent.resume("r", last_answer=True).output == "Best guess"
    assert (api.requests[1]["tool_choice"], api.requests[1]["tools"]) == ({"type": "none"}, api.requests[0]["tools"])
    with pytest.raises(InvalidInput, match="Only a capped run"):
        agent.resume("r", last_answer=True)
    assert_replays(agent, "r")


def test_caching_is_on_and_each_request_extends_the_last(make, api):
    api.always(reader(4))
    make(tools=[page]).run(TASK)
    assert api.requests[0]["cache_control"] == {"type": "ephemeral"}
    assert all(later.startswith(earlier[:-2]) for earlier, later in itertools.pairwise(api.raw))
    marked = [{"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}] * 4
    for options in ({"params": {"cache_control": None}}, {"system": marked}):
        make("ok", **options).run("go")
        assert "cache_control" not in api.requests[-1]


def summaries(run_id="r"):
    return [event for event in Runs().events(run_id) if event.type == "summary-planned"]


def test_older_turns_are_summarised_before_the_window_fills(make, api):
    api.window = 200_000
    api.always(reader(60, size=40_000))
    agent = make(model="claude-haiku-4-5", tools=[page], limits=Limits(max_steps=None))
    agent.run(TASK, run_id="r", limits=Limits(max_steps=3))
    run = agent.resume("r", message="And mind the HERON.", limits=Limits(max_steps=None))
    assert (run.output, len(summaries()) >= 3) == ("All read", True)
    assert not any(event.type == "request-failed" for event in agent.runs.events("r"))
    assert [call.input["n"] for call in agent.runs.trace("r").calls] == list(range(1, 61))
    assert (run.messages[0]["content"][0]["text"], "HERON" in str(run.messages[0])) == (TASK, True)
    assert_replays(agent, "r")
    fork = agent.runs.fork("r", step=30)
    assert agent.resume(fork.id).output == "All read"


@pytest.mark.parametrize(("window", "size"), [(30_000, 4_000), (8_000, 90_000), (4_000, 2_000)])
def test_a_smaller_window_than_expected_is_learned(make, api, window, size):
    api.always(reader(70 if size < 5_000 else 12, size))
    agent = make(tools=[page], limits=Limits(max_steps=None))
    agent.run(TASK, run_id="r", limits=Limits(max_steps=60 if size < 5_000 else 3))
    api.window = window
    assert agent.resume("r", limits=Limits(max_steps=None)).output == "All read"
    assert sum(event.type == "request-failed" for event in agent.runs.events("r")) <= 2
    assert_replays(agent, "r")


@pytest.mark.parametrize(
    "overflow",
    [api_error(400, "prompt is too long"), api_error(413), reply("Cut", stop_reason="model_context_window_exceeded")],
)
def test_recovery_is_bounded_shrinks_each_time_and_can_be_resumed(make, api, overflow):
    api.always(reader(40))
    agent = make(tools=[page], limits=Limits(max_steps=30))
    before = agent.run(TASK, run_id="r")
    api.raw.clear()
    api.always(lambda request: overflow)
    run = agent.resume("r", limits=Limits(max_steps=None))
    sizes = [len(data) for data in api.raw]
    assert (run.reason, len(sizes), run.messages) == ("context", 7, before.messages)
    assert all(later < earlier for earlier, later in itertools.pairwise(sizes)), sizes
    api.always(reader(40))
    assert agent.resume("r").output == "All read"
    assert_replays(agent, "r")


def test_compaction_survives_a_crash_at_any_point(make, api):
    api.window = 3_000
    api.always(reader(5))
    runs = list(crash_at_every_step(make(tools=[tool(page, idempotent=True)]), TASK))
    assert len({json.dumps(run.messages) for run in runs}) == 1
    assert (runs[0].output, "<summary>" in str(runs[0].messages)) == ("All read", True)


def test_images_and_request_size_also_bring_compaction():
    out = io.BytesIO()
    Image.new("RGB", (4, 4)).save(out, "PNG")
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": out.getvalue()}}
    with_pictures = tool(lambda n, size: [f"[page {n}]", *[picture] * 10], name="page")
    model = ScriptedModel(reader(20))
    assert Agent(tools=[with_pictures], client=model).run(TASK).output == "All read"
    assert max(json.dumps(request).count('"image"') for request in model.requests) <= 100

    model = ScriptedModel(reader(20))
    model.max_request_bytes = 40_000
    assert Agent(tools=[page], client=model).run(TASK).output == "All read"
    assert max(len(json.dumps(request)) for request in model.requests) < 36_000


def test_the_apis_own_compaction_works(make, api):
    params = {"betas": ["compact-2026-01-12"], "context_management": {"edits": [{"type": "compact_20260112"}]}}
    block = {"type": "compaction", "content": "So far...", "encrypted_content": "x"}
    assert make(reply(block, stop_reason="compaction"), "ok", params=params).run("go").output == "ok"
    assert api.requests[1]["messages"][-1] == {"role": "assistant", "content": [block]}
    assert api.requests[1]["context_management"] == params["context_management"]


@pytest.mark.timeout(1800)
@pytest.mark.slow
def test_a_very_long_run_through_ten_kills(api):
    steps = sized(quick=700, full=5000)
    api.window, api.keeps_requests = 200_000, False
    api.always(reader(steps, size=2_000))
    app = f"""
        import resource
        from stateloop import Agent, Limits, tool
        @tool(idempotent=True)
        def page(n: int, size: int):
            with open("ledger", "a") as ledger:
                print(n, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=ledger)
            return f"[page {{n}}] " + "x" * size
        agent = Agent("claude-haiku-4-5", tools=[page], limits=Limits(max_steps=None))
        if __name__ == "__main__":
            print(agent.run({TASK!r}, run_id="r").output)
        """
    write("app.py", app)
    for kill in range(1, 11):
        with start("app.py") as driver:
            until(lambda kill=kill: time.sleep(0.05) or len(lines("ledger")) > steps * kill // 12, 600)
            driver.kill()
    assert python("app.py").stdout == "All read\n"
    pages = [int(line.split()[0]) for line in lines("ledger")]
    assert (sorted(set(pages)), len(pages) <= steps + 10) == (list(range(1, steps + 1)), True)
    assert len(summaries()) >= steps // 350
    assert cli("replay", "r", "--app", "app:agent").returncode == 0

    tracemalloc.start()
    Runs().get("r")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000


@pytest.mark.slow
def test_a_tool_that_began_to_fail_yesterday_stands_out(store, monkeypatch):
    now, real, ago = time.time(), time.time, [0.0]

    def billing():
        if ago[0] < 86_400:
            raise ConnectionRefusedError("refused \x1b[2J")

    noisy = itertools.cycle([0, 1, 1])
    tools = [
        billing,
        tool(lambda: 1 / next(noisy), name="noisy"),
        tool(lambda: time.sleep(0.2), name="slow", timeout=0.03, idempotent=True),
    ]
    agent = Agent(
        tools=tools, name="ops", client=ScriptedModel(by_turn([call("billing"), call("noisy"), call("slow")], "ok"))
    )
    monkeypatch.setattr(time, "time", lambda: real() - ago[0])
    for ago[0] in range(9 * 86_400 + 10_000, 0, -21_600):
        agent.run("go")
    ago[0] = 0
    stats = Runs().stats()
    by_name = {tool.name: tool for tool in stats.tools}
    billed = by_name["billing"]
    assert (billed.calls, billed.errors, billed.error_rate_since, billed.last_error[:22]) == (
        28,
        4,
        1,
        "ConnectionRefusedError",
    )
    assert now - 86_400 < billed.failing_since < now - 60_000
    assert (by_name["noisy"].failing_since, by_name["slow"].timeouts, by_name["slow"].calls) == (None, 28, 28)
    assert 0 < billed.p50_seconds <= billed.p95_seconds
    week = [Runs().get(info.id) for info in Runs().list() if info.created_at > now - 7 * 86_400]
    assert (stats.agents[0].runs, stats.agents[0].tokens) == ({"finished": 28}, sum(r.usage.total_tokens for r in week))
    assert stats.agents[0].cost == pytest.approx(sum(run.cost for run in week))
    printed = cli("stats").stdout
    assert ("! billing began to fail" in printed, "\x1b" in printed) == (True, False)


def test_listings_and_statistics_read_only_what_they_show():
    Agent(client=ScriptedModel(["ok"])).run("go")
    with Runs().store.borrow(create=False) as tables:
        statements = []
        execute = tables.execute
        tables.execute = lambda *statement: statements.append(statement) or execute(*statement)
        for wanted in (
            {},
            {"state": "paused"},
            {"agent": "a"},
            {"since": 1},
            {"terms": ["user=1"]},
            {"terms": ["user=1", "word"], "state": "paused"},
            {"state": "paused", "reason": "approval"},
        ):
            listing(tables, Filter(**wanted), 50, 0)
        tables.snapshot("r", "whole", None)
        tables.find_message("r", "m")
        tables.measures(1, 2)
        tables.due_now("a", 1, 50)
        plans = [str(execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall()) for sql, values in statements]
    assert len(plans) == 14
    assert all(re.search("USING (COVERING )?INDEX", plan) and "TEMP B-TREE" not in plan for plan in plans), plans


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.slow
def test_spans_follow_the_conventions_and_hold_content_only_on_request(api, monkeypatch, content):
    api.script([call("act", secret="PRIVATE"), call("act", secret="")], "ok")
    if content:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    code = """
        import json
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from stateloop import Agent
        provider, spans = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(export.SimpleSpanProcessor(spans))
        trace.set_tracer_provider(provider)
        tracer = trace.get_tracer("app")
        def act(secret: str):
            with tracer.start_as_current_span("inner"):
                pass
            return secret[0] + secret
        with tracer.start_as_current_span("request"):
            Agent(tools=[act], name="helper").run("PRIVATE", run_id="r")
        print(json.dumps([json.loads(span.to_json()) for span in spans.get_finished_spans()]))
        """
    printed = python(write("traced.py", code)).stdout
    spans = json.loads(printed)
    names = {
        span["context"]["span_id"]: span["attributes"].get("gen_ai.operation.name", span["name"]) for span in spans
    }
    assert {(names[span["context"]["span_id"]], names.get(span["parent_id"])) for span in spans} == {
        ("request", None),
        ("invoke_agent", "request"),
        ("chat", "invoke_agent"),
        ("execute_tool", "invoke_agent"),
        ("inner", "execute_tool"),
    }
    assert sorted(span["status"]["status_code"] for span in spans if span["name"] == "execute_tool act") == [
        "ERROR",
        "UNSET",
    ]
    assert ("PRIVATE" in printed) == content


def test_a_message_that_has_not_been_answered_is_never_summarised(make, api):
    api.always(reader(10))
    agent = make(tools=[page])
    agent.run(TASK, run_id="r")
    api.window = 8_000
    attached = [{"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Clause 4"}}]
    agent.resume("r", message=attached)
    assert (len(summaries()) > 0, api.requests[-1]["messages"][-1]["content"]) == (True, attached)


def test_cache_marks_on_messages_do_not_pile_up(make, api):
    api.always(lambda request: "ok")
    marked = [{"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}]
    agent = make()
    agent.run(marked, run_id="r")
    assert [agent.resume("r", message=marked).state for _ in range(6)] == ["finished"] * 6
