"""Pictures of an agent's phases, and keeping them fresh in files and pages."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from desk import REFUND, VERIFY, Desk, move
from helpers import cli, missing, write
from PIL import Image

from stateloop import Agent, Exit, InvalidInput, Phase, tool
from stateloop.diagrams import files, phases
from stateloop.testing import ScriptedModel

APP = """
    from stateloop import Agent, Phase
    print("loading")
    agent = Agent(name="desk", phases=[
        Phase("identify", exits=["resolve", "close"]), Phase("resolve", exits=["close"]), Phase("close", final=True),
    ])
    other = Agent(phases=[Phase("alone")])
"""
OPEN = "<!-- stateloop:diagram -->\n"
CLOSE = "<!-- /stateloop:diagram -->\n"
DIAGRAM = "flowchart LR\n    A --> B\n"
FENCED = f"```mermaid\n{DIAGRAM}```\n"
TIMES = "\N{MULTIPLICATION SIGN}"


@pytest.fixture
def app():
    write("app.py", APP)


def boxes(graph):
    return {node.name + node.role: node.lines for node in [*graph.nodes, *graph.notes]}


def arrows(graph):
    return {(edge.source, edge.dest): edge.label for edge in graph.edges}


def made(name, **options):
    return tool(lambda: None, name=name, **options)


def page(data):
    Path("page.md").write_bytes(data)
    return files.Page(Path("page.md"), DIAGRAM, None, lambda name: False)


def test_the_picture_has_each_phase_tool_gate_and_exit():
    def is_large(result): ...

    pay = made("pay", approval=True)
    exits = [
        Exit("done", after=pay, when=is_large, approval=True),
        Exit("done", after=pay, when=lambda result: True),
        "work",
    ]
    work = Phase("work", tools=[made("read"), pay, made("wire", approval=lambda: True)], exits=exits, model="small")
    agent = Agent(tools=[made("look"), Agent(name="clerk").as_tool()], phases=[work, Phase("done", final=True)])
    graph = phases.of_agent(agent.config)
    assert boxes(graph) == {
        "work (start)": ["model: small", "tools: read", "needs approval: pay", "may need approval: wire"],
        "done (final)": [],
        "in every phase": ["tools: look, clerk (agent)"],
    }
    assert arrows(graph) == {
        ("work", "done"): ["after pay", "if is_large", "needs approval", "or after pay", "if its guard holds"],
        ("work", "work"): ["model's choice"],
    }
    assert [edge.is_dashed for edge in graph.edges] == [False, True]


def test_many_tools_are_all_named_in_a_box_that_grows_both_ways():
    names = [f"some_tool_{number}" for number in range(100)]
    lines = boxes(phases.of_agent(Agent(tools=map(made, names)).config))["calls"]
    assert " ".join(lines) == f"tools: {', '.join(names)}"
    assert max(map(len, lines)) < 80
    assert len(lines) < 30


@pytest.mark.slow
def test_a_run_is_drawn_on_the_phases_that_it_saved():
    Desk().agent(VERIFY, REFUND, "Done").run("go", run_id="r")
    drawn = cli("diagram", "r").stdout
    assert f'RESOLVE ==>|"after refund<br>1 {TIMES}"| CLOSE' in drawn
    assert 'IDENTIFY -.->|"model\'s choice"| CLOSE' in drawn
    assert [line.split()[1] for line in drawn.splitlines() if "stroke-width" in line] == ["CLOSE"]
    assert f'AWAITING_MODEL ==>|"2 {TIMES}"| DISPATCHING_TOOLS' in cli("diagram", "r", "--states").stdout


def test_traffic_counts_only_this_agent_and_keeps_what_its_phases_have_lost(app):
    Desk().agent(VERIFY, REFUND, "Done", name="desk").run("go")
    Desk().agent(VERIFY, name="desk", phases=Desk().phases(approval=True)).run("go")
    Desk().agent(move("close"), "Bye", name="another").run("go")
    earlier = [Phase("identify", exits=["old"]), Phase("old")]
    Agent(name="desk", phases=earlier, client=ScriptedModel([move("old"), "Bye"])).run("go")
    drawn = cli("diagram", "--app", "app.py", "--since", "7d").stdout
    assert f'IDENTIFY ==>|"model\'s choice<br>1 {TIMES}"| RESOLVE' in drawn
    assert 'IDENTIFY -.->|"model\'s choice"| CLOSE' in drawn
    assert f'IDENTIFY ==>|"no longer an exit<br>1 {TIMES}"| OLD' in drawn
    [start] = [line for line in drawn.splitlines() if "(start)" in line]
    assert "3 steps, #36;0.0" in start
    assert "runs here: 1 paused" in start
    assert "now: 1 paused, 2 finished" in drawn


@pytest.mark.slow
def test_the_app_of_the_environment_does_not_change_the_plain_picture(app):
    assert cli("diagram", env=os.environ | {"STATELOOP_APP": "app.py"}).stdout == cli("diagram").stdout != ""


@pytest.mark.parametrize(
    "name", ["a b.mmd", *(pytest.param(f"a.{end}", marks=pytest.mark.slow) for end in ("dot", "svg", "png"))]
)
def test_a_stale_file_fails_with_the_command_that_renews_it(app, name):
    if name.endswith("g") and not shutil.which("dot"):
        missing("Graphviz is not installed")
    check = ("diagram", "--app", "app.py", "--check", name)
    absent = cli(*check)
    assert (absent.returncode, "is missing" in absent.stderr) == (1, True)
    assert cli(*shlex.split(absent.stderr.splitlines()[-1])[1:]).returncode == 0
    assert cli(*check).returncode == 0
    if name.endswith("png"):
        with Image.open(name) as image:
            assert image.text["Comment"].startswith("stateloop:source")
    write("app.py", APP.replace("resolve", "mend"))
    stale = cli(*check)
    assert (stale.returncode, "is stale" in stale.stderr) == (1, True)


@pytest.mark.slow
def test_a_page_holds_several_apps_and_imports_none_of_them(app):
    write("trap.py", "open('imported', 'w')")
    marks = [f"<!-- stateloop:diagram {name} -->\n" for name in ("./app.py:agent", "app.py:other", "trap.py")]
    Path("page.md").write_text("".join(mark + CLOSE for mark in marks))
    assert cli("diagram", "--app", "app.py", "-o", "page.md").returncode == 0
    drawn = cli("diagram", "--app", "app.py").stdout
    assert Path("page.md").read_text() == f"{marks[0]}```mermaid\n{drawn}```\n{CLOSE}{marks[1]}{CLOSE}{marks[2]}{CLOSE}"
    assert "loading" not in drawn
    checks = [
        cli("diagram", *given, "--check", "page.md") for given in (["--app", "app"], ["--app", "app.py:other"], [])
    ]
    assert [done.returncode for done in checks] == [0, 1, 2]
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("encoding", "start", "newline"),
    [("utf-8", "", "\n"), ("utf-8", "\ufeff", "\r\n"), ("utf-16-be", "\ufeff", "\r\n"), ("cp1252", "", "\n")],
)
def test_only_the_block_is_rewritten_however_the_page_was_saved(encoding, start, newline):
    def saved(text):
        return (start + text).replace("\n", newline).encode(encoding)

    rest = f"{CLOSE}größe  \n````md\n{OPEN}```mermaid\n```\n{CLOSE}````\nno newline"
    stale = page(saved(f"{OPEN}```mermaid\nold\n```\n{rest}"))
    Path("page.md").chmod(0o640)
    assert not stale.is_fresh
    stale.renew()
    assert Path("page.md").read_bytes() == saved(OPEN + FENCED + rest)
    assert Path("page.md").stat().st_mode & 0o777 == 0o640
    assert page(saved(f"{OPEN}\n{FENCED}\n{rest}")).is_fresh
    Path("a.mmd").write_bytes(saved(DIAGRAM))
    assert files.holds(Path("a.mmd"), DIAGRAM, "mermaid")


def test_a_write_that_fails_leaves_the_page_whole(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    stale = page((OPEN + CLOSE).encode())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InvalidInput, match="No space"):
        stale.renew()
    assert Path("page.md").read_text() == OPEN + CLOSE
    assert not list(Path().glob(".diagram-*"))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("# Title\n", "no marked block"),
        (f"```\n{OPEN}{CLOSE}```\n", "no marked block"),
        (OPEN + FENCED, "line 1 is not closed"),
        (OPEN + OPEN + CLOSE, "line 1 is not closed"),
        ("\n" + CLOSE, "line 2 closes"),
        (f"{OPEN}{FENCED}My own words\n{FENCED}{CLOSE}", "more than a mermaid fence"),
    ],
)
def test_a_page_that_cannot_be_used_says_why(text, why):
    with pytest.raises(InvalidInput, match=why):
        page(text.encode())


def test_a_format_writes_a_whole_md_file_but_never_over_a_marked_page():
    Path("page.md").write_text(f"Mine\n{OPEN}{CLOSE}")
    for name in ("raw.md", "page.md"):
        assert cli("diagram", "--format", "mermaid", "-o", name).returncode == 0
    assert Path("page.md").read_text() == f"Mine\n{OPEN}```mermaid\n{Path('raw.md').read_text()}```\n{CLOSE}"


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("--since 7d", "--app"),
        ("r --app app.py", "not both"),
        ("--app app.py --since 7d --check a.mmd", "cannot be checked"),
        ("--check none.md", "no page none.md"),
    ],
)
def test_misuse_says_what_to_do(words, why):
    done = cli("diagram", *words.split())
    assert (done.returncode, why in done.stderr) == (2, True)
