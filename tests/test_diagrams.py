import html
import itertools
import os
import re
import shutil
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest
from helpers import ROOT, cli, missing

from stateloop import Agent, Limits, Phase, Runs, State
from stateloop.diagrams import calls, dot, images, machine, mermaid, phases, render, sequence
from stateloop.states.table import RUN_TABLE, WORKING
from stateloop.testing import ScriptedModel, call
from stateloop.tools import calculator

HOSTILE = [
    'a"]; x -> y [z="',
    "<img src=x onerror=alert(1)>",
    "end; #35; %% \\N \\",
    "$$x^2$$ `b` &amp;",
    "größe 日本\nNote",
]
NAMES = [
    *HOSTILE[:4],
    *["end", "start", "note0", "style", "graph", "node", "a-b", "a_b", "a--b", "o", "x", "_1", "A_B", "日本語"],
    *["a --> b", "<script>alert(1)</script>", "direction TB", "__init__", "*a* **b**", "1. one", "1) one", "- x"],
    *["fa:fa-car", "style a:#f;", "`code`", "%%{init: {}}%%", "[a](b)", "www.a.com", "a\\nb", "'q' \"q\"", "a|b"],
]
STALE = "stale; run `make diagrams`"


def text_of(svg):
    return [node.text for node in xml.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def labels(arrows):
    return [arrow.label for arrow in arrows]


def named(names):
    """A chain of phases, each with a model of the same name."""
    chain = [Phase(name, exits=names[at + 1 : at + 2], model=name) for at, name in enumerate(names)]
    return Agent(phases=chain)


@pytest.fixture
def hostile():
    Agent(client=ScriptedModel([*[call(text) for text in HOSTILE], f"wrap: {HOSTILE[0]}"])).run(HOSTILE[1], run_id="r")
    return list(Runs().events("r"))


@pytest.mark.parametrize(("name", "drawing"), [("machine", machine), ("calls", calls)])
def test_the_committed_diagrams_and_table_are_the_tables(name, drawing):
    assert (ROOT / f"diagrams/{name}.mmd").read_text(encoding="utf-8") == mermaid.write(drawing.graph()), STALE
    assert (ROOT / f"diagrams/{name}.dot").read_text(encoding="utf-8") == dot.write(drawing.graph()), STALE
    assert drawing.table() in (ROOT / "docs/state-machine.md").read_text(encoding="utf-8"), STALE
    assert images.stamp(dot.write(drawing.graph())) in (ROOT / f"diagrams/{name}.svg").read_text("utf-8"), STALE


def test_the_engines_picture_names_every_trigger_of_a_working_run():
    edges = {(edge.source, edge.dest): edge.lines for edge in machine.graph().edges}
    for row in RUN_TABLE.rows:
        for source in set(row.sources) & set(WORKING):
            assert set(row.triggers) <= set(edges[source, row.dest])


def test_a_runs_path_is_counted_and_its_state_marked(hostile):
    drawn = cli("diagram", "r").stdout
    assert 'AWAITING_MODEL ==>|"5 \N{MULTIPLICATION SIGN}"| DISPATCHING_TOOLS' in drawn
    assert re.findall(r"style (\w+) .*stroke-width", drawn) == ["FINISHED"]


@pytest.mark.slow
def test_a_long_sequence_stays_short():
    steps = itertools.count()
    model = ScriptedModel(lambda request: call("calculator", expression="1") if next(steps) < 200 else "ok")
    Agent(tools=[calculator], client=model, limits=Limits(max_steps=None)).run("go", run_id="r")
    assert labels(sequence.arrows(Runs().events("r"))) == [
        "go",
        "steps 1 to 200: 200 calculator",
        "200 results, 0 errors",
        "ok",
    ]

    chatty = Agent(client=ScriptedModel(lambda request: "ok"))
    chatty.run("go", run_id="chat")
    for _ in range(100):
        chatty.resume("chat", message="more")
    assert len(sequence.arrows(Runs().events("chat"))) == sequence.MAX_ARROWS + 1


def test_graphviz_draws_any_text_as_text(hostile):
    if not shutil.which("dot"):
        missing("Graphviz is not installed")
    assert sorted(text_of(render(sequence.dot(hostile), "svg"))) == sorted(
        [*sequence.ACTORS, *labels(sequence.arrows(hostile))]
    )
    assert cli("diagram", "r", "-o", "run.png").returncode == 0
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")


def test_graphviz_draws_any_name_of_a_phase_as_text():
    if not shutil.which("dot"):
        missing("Graphviz is not installed")
    svg = render(dot.write(phases.of_agent(named(NAMES).config)), "svg")
    expected = [*NAMES, *(f"model: {name}" for name in NAMES), " (start)", *["model's choice"] * (len(NAMES) - 1)]
    assert sorted(text.strip() for text in text_of(svg)) == sorted(text.strip() for text in expected)


def test_without_graphviz_the_message_says_so():
    done = cli("diagram", "-o", "x.svg", env=os.environ | {"PATH": ""})
    assert (done.returncode, "needs Graphviz" in done.stderr, Path("x.svg").exists()) == (2, True, False)


def test_a_notebook_shows_a_run_as_text(hostile):
    shown = Runs().get("r")._repr_html_()
    assert ("<img" in shown, html.escape(HOSTILE[1]) in shown, "6 steps" in shown) == (False, True, True)


@pytest.mark.slow
def test_the_real_mermaid_renders_each_diagram(hostile, browser):
    if not (script := os.environ.get("STATELOOP_MERMAID")):
        missing("set STATELOOP_MERMAID to mermaid.min.js")
    page = browser.new_page()
    page.add_script_tag(path=script)
    draw = """async (text) => {
        document.body.innerHTML = (await mermaid.render('d', text)).svg;
        return document.body.innerText;
    }"""
    for text in map(mermaid.write, (machine.graph(), machine.graph(Runs().get("r")))):
        assert set(State) <= set(page.evaluate(draw, text).split())
    assert set(calls.COLOURS) <= set(page.evaluate(draw, mermaid.write(calls.graph())).split())
    page.evaluate(draw, sequence.mermaid(hostile))
    assert sorted(page.locator(".messageText, .noteText").all_text_contents()) == sorted(
        labels(sequence.arrows(hostile))
    )
    assert page.locator("img").count() == 0

    graph = phases.of_agent(named(NAMES).config)
    page.evaluate(draw, mermaid.write(graph))
    shown = [text.replace("\N{WORD JOINER}", "") for text in page.locator(".node").all_text_contents()]
    assert sorted(shown) == sorted(node.name + node.role + "".join(node.lines) for node in graph.nodes)
    assert page.locator(".node :is(img, script, a, i, em, strong, math, li)").count() == 0
    assert page.locator(".flowchart-link").count() == len(NAMES) - 1
