import html
import itertools
import os
import re
import shutil
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest
from helpers import ROOT, cli, missing

from stateloop import Agent, Limits, Runs, State
from stateloop.diagrams import calls, machine, render, sequence
from stateloop.testing import ScriptedModel, call
from stateloop.tools import calculator

HOSTILE = [
    'a"]; x -> y [z="',
    "<img src=x onerror=alert(1)>",
    "end; #35; %% \\N \\",
    "$$x^2$$ `b` &amp;",
    "größe 日本\nNote",
]
STALE = "stale; run `make diagrams`"


def text_of(svg):
    return [node.text for node in xml.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def labels(arrows):
    return [arrow.label for arrow in arrows]


@pytest.fixture
def hostile():
    Agent(client=ScriptedModel([*[call(text) for text in HOSTILE], HOSTILE[0]])).run(HOSTILE[1], run_id="r")
    return list(Runs().events("r"))


@pytest.mark.parametrize(("name", "drawing"), [("machine", machine), ("calls", calls)])
def test_the_committed_diagrams_and_table_are_the_tables(name, drawing):
    assert (ROOT / f"diagrams/{name}.mmd").read_text(encoding="utf-8") == drawing.mermaid(), STALE
    assert (ROOT / f"diagrams/{name}.dot").read_text(encoding="utf-8") == drawing.dot(), STALE
    assert drawing.table() in (ROOT / "docs/state-machine.md").read_text(encoding="utf-8"), STALE
    # Graphviz versions lay out differently, so the picture is compared by its edges and their labels.
    svg = (ROOT / f"diagrams/{name}.svg").read_text(encoding="utf-8")
    groups = re.findall(r'class="edge">\s*<title>(.*?)</title>(.*?)</g>', svg, re.S)
    drawn = {
        html.unescape(title).replace(":n", ""): [html.unescape(t).strip() for t in re.findall(r">([^<]+)</text>", body)]
        for title, body in groups
    }
    edges = {(edge.source, edge.dest): edge.labels for edge in machine.edges()} if name == "machine" else calls.edges()
    assert drawn == {f"{source}->{dest}": labels for (source, dest), labels in edges.items()}, STALE


def test_a_runs_path_is_counted_and_its_state_marked(hostile):
    drawn = cli("diagram", "r").stdout
    assert 'AWAITING_MODEL ==>|"5 \N{MULTIPLICATION SIGN}"| DISPATCHING_TOOLS' in drawn
    assert re.findall(r"style (\w+) .*stroke-width", drawn) == ["FINISHED"]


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
    for text in (machine.mermaid(), machine.mermaid(Runs().get("r"))):
        assert set(State) <= set(page.evaluate(draw, text).split())
    assert set(calls.COLOURS) <= set(page.evaluate(draw, calls.mermaid()).split())
    page.evaluate(draw, sequence.mermaid(hostile))
    assert page.locator(".messageText").all_text_contents() == labels(sequence.arrows(hostile))
    assert page.locator("img").count() == 0
