"""The docs and the examples run, against a model that calls each tool once and then answers."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from fake_api import KEY
from helpers import ROOT, by_turn, cli, missing, python, start, turn, until, write

from stateloop import Runs
from stateloop.cli import app
from stateloop.states import events
from stateloop.testing import call

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "examples"


def sample(schema):
    if schema.get("type") == "object":
        return {name: sample(schema["properties"][name]) for name in schema.get("required", ())}
    return schema["enum"][0] if "enum" in schema else {"string": "7", "number": 5, "integer": 5}[schema["type"]]


def obliging(request):
    tools = [tool for tool in request.get("tools", ()) if "input_schema" in tool]
    if turn(request) < len(tools) and "tool_choice" not in request:
        return call(tools[turn(request)]["name"], **sample(tools[turn(request)]["input_schema"]))
    shape = request.get("output_config", {}).get("format")
    return json.dumps(sample(shape["schema"])) if shape else "The answer."


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def succeeds(*arguments):
    done = python(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
@pytest.mark.slow(but="README.md")
def test_a_pages_python_runs_and_prints_what_it_says(api, page):
    api.always(obliging)
    source = "\n".join(blocks(page, "python"))
    Path("test_page.py").write_text(source, encoding="utf-8")
    printed, promised = succeeds("test_page.py"), re.findall(r"#> (.*)", source)
    assert promised
    assert re.search(".*".join(map(re.escape, promised)), printed, re.S), printed
    if "def test_" in source:
        Path("test_page.py").write_text(source + "\nagent = agent.using(client=ScriptedModel(steps))", encoding="utf-8")
        succeeds("-m", "pytest", "--stateloop-record")


def test_the_commands_links_verbs_and_event_types_in_the_docs_are_real():
    verbs = typer.main.get_command(app).commands
    for page in PAGES:
        for line in "".join(blocks(page, "sh")).splitlines():
            if line.startswith("stateloop "):
                _, verb, *arguments = shlex.split(line)
                verbs[verb].make_context(verb, arguments)
        for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
            assert not anchor or f"#-{anchor}\n" in (page.parent / target).read_text("utf-8").lower().replace(" ", "-")
    assert all(f"`{verb}" in (ROOT / "docs/cli.md").read_text(encoding="utf-8") for verb in verbs)
    types = [kind.model_fields["type"].default for kind in events.AnyEvent.__args__]
    assert all(f"`{name}`" in (ROOT / "docs/store.md").read_text(encoding="utf-8") for name in types)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("research", "The answer."),
        ("shopping", "capped (max-steps)"),
        ("streaming", "[calculator]\nThe answer.\n[finished]"),
        ("typed_answer", "Balance(customer='7', euros=5.0)"),
        ("sdk_tools", "The answer."),
        ("sub_agents", "Approving pay"),
        ("local_model", "The answer."),
    ],
)
@pytest.mark.slow
def test_an_example_runs(api, name, printed):
    api.always(obliging)
    assert printed in succeeds(EXAMPLES / f"{name}.py", api.url, "local", KEY)
    (info,) = Runs().list()
    trace = Runs().trace(info.id)
    assert (info.state, {(call.ran, call.is_error) for call in trace.calls}) == ("finished", {(True, False)})


@pytest.mark.slow
def test_the_mcp_example_runs(api):
    if not shutil.which("mcp-server-filesystem"):
        missing("npm's @modelcontextprotocol/server-filesystem is not on the PATH")
    api.script(call("list_allowed_directories"), "Just one.")
    assert succeeds(EXAMPLES / "mcp_files.py", ".") == "Just one.\n"


@pytest.mark.slow
def test_the_refund_example_is_short_and_is_approved_from_a_second_process(api):
    api.always(obliging)
    assert len((EXAMPLES / "refund.py").read_text().splitlines()) < 20
    call_id = re.search(r"id='(\w+)'", succeeds(EXAMPLES / "refund.py"))[1]
    assert cli("approve", "ticket-7", call_id).returncode == 0
    assert succeeds(EXAMPLES / "refund.py") == "Paying 5.0 for order 7\nThe answer.\n"
    assert succeeds(EXAMPLES / "refund.py") == "The answer.\n"


@pytest.mark.slow
def test_the_documents_example_can_be_killed_and_rerun(api):
    Path("papers").mkdir()
    steps = [call("list_files")]
    for name in "abc":
        Path(f"papers/{name}.txt").write_text(name)
        steps += [call("read_file", path=f"{name}.txt"), call("save_note", document=f"../{name}.txt", note=name)]
    api.always(lambda request: until(Path("killed").exists) and "late" if turn(request) == 3 else steps[turn(request)])
    with start(EXAMPLES / "documents.py", "papers") as first:
        until(lambda: len(api.raw) == 4)
        first.kill()
    Path("killed").touch()
    api.always(by_turn(*steps, "All letters."))
    assert (succeeds(EXAMPLES / "documents.py", "papers"), len(api.raw)) == ("All letters.\n", 9)
    assert sorted(note.read_text() for note in Path("notes").iterdir()) == ["a", "b", "c"]


@pytest.mark.slow
def test_the_example_suite_passes_with_no_api():
    shutil.copytree(EXAMPLES / "support", "copied")
    assert "4 passed" in succeeds("-m", "pytest", "copied")


def test_the_readmes_diagram_is_that_of_its_agent():
    write("app.py", blocks(ROOT / "README.md", "python")[0])
    done = cli("diagram", "--app", "app.py", "--check", ROOT / "README.md")
    assert done.returncode == 0, "run `make diagrams`"


def test_the_architecture_page_names_only_what_exists():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`((?:states|tools|engine|src|tests)/[\w/.]*)`", page)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    named = re.findall(r"`(?:\w+\.)?(\w+)` in\s+`([\w/]+\.py)`", page)
    assert len(named) > 10
    for name, path in named:
        assert re.search(rf"(def {name}\(|^{name}\b)", (ROOT / path).read_text(encoding="utf-8"), re.M), name
