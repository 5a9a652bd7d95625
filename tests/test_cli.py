import json
import os
import pty
import re
import select
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, by_turn, cli, lines, python, start, until, write

from stateloop import Runs
from stateloop.testing import api_error, call, reply

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\rover\u202e[bold]x[/bold]"
APP = """
    import os, time
    from stateloop import Agent, tool
    @tool(approval=True)
    def refund(amount: int):
        print(amount, file=open("ledger", "a"), flush=True)
    def echo(text: str):
        raise ValueError(text)
    def wait():
        while not os.path.exists("go-on"):
            time.sleep(0.01)
    agent = Agent(tools=[refund, echo, wait], name="shop")
"""


@pytest.fixture(autouse=True)
def app():
    write("app.py", APP)


class Terminal:
    """The CLI on a pseudo-terminal."""

    def __init__(self, *arguments):
        self.screen, (self.fd, other) = "", pty.openpty()
        env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.process = start("-m", "stateloop", *arguments, stdin=other, stdout=other, stderr=other, env=env)
        os.close(other)

    def expect(self, text, answer=None):
        def has_appeared():
            if text not in self.screen and select.select([self.fd], [], [], 0.1)[0]:
                self.screen += os.read(self.fd, 65_536).decode(errors="replace")
            return text in self.screen

        until(has_appeared)
        self.screen = self.screen.partition(text)[2]
        if answer is not None:
            self.screen = ""
            os.write(self.fd, answer.encode())
            self.expect("\x1b[?2004l")  # The prompt has ended.


def test_the_answer_goes_to_stdout_and_progress_to_stderr(api):
    api.script(["Let me see.", call("calculator", expression="4820 * 0.17")], "It is 819.4")
    done = cli("run", "What is 17% of 4820?")
    assert (done.returncode, done.stdout) == (0, "It is 819.4\n")
    assert re.search(r"(?s)→ dispatching-tools.*▸ calculator.*✓ calculator .* 819.4.*→ finished", done.stderr)
    assert [tool["name"] for tool in api.requests[0]["tools"]] == ["calculator"]


@pytest.mark.slow
def test_file_tools_come_only_with_dir_and_the_hint_carries_the_run_on(api):
    write("notes.txt", "the answer")
    api.script(call("list_files"), call("read_file", path="notes.txt"), "ok")
    capped = cli("run", "-", "--dir", ".", "--max-steps", "1", "--id", "-my run", "--store", "a b.db", input="\ufeffgo")
    assert (capped.returncode, api.requests[0]["messages"][0]["content"]) == (4, "go")
    assert "same --dir" in cli("resume", "--store", "a b.db", "--", "-my run").stderr
    for code in (4, 0):
        capped = cli(*shlex.split(capped.stderr.partition("Go on with: stateloop")[2]))
        assert capped.returncode == code


@pytest.mark.slow
def test_no_key_is_one_clear_line(monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for name in ("HOME", "XDG_CONFIG_HOME"):  # So that the SDK finds no profile either.
        monkeypatch.setenv(name, str(tmp_path))
    done = cli("run", "go")
    assert (done.returncode, len(done.stderr.splitlines()), "set ANTHROPIC_API_KEY" in done.stderr) == (1, 1, True)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        pytest.param(["run", "go", "--model", "claude-nope"], 1, "check the model's name", marks=pytest.mark.slow),
        (["run", " "], 2, "it is empty"),
        (["run", "go", "--max-steps", "0"], 2, "max_steps: Input should be greater than 0"),
        (["run", "go", "--dir", "nowhere"], 2, "need a folder"),
        (["run", "go", "--app", "nowhere:agent"], 2, "No module named 'nowhere'"),
        (["run", "go", "--app", "nowhere.py"], 2, "no such file"),
        (["run", "go", "--app", "app:other"], 2, "Try --app app:agent"),
        (["run", "go", "--app", "broken.py"], 2, "broken.py, line 1"),
        pytest.param(["run", "go", "--store", "."], 1, "cannot be used", marks=pytest.mark.slow),
        (["run", "go", "--mcp", "app.py"], 2, "not valid JSON"),
        (["resume", "nope"], 2, "no run 'nope'"),
        (["resume"], 2, "one run id"),
        (["show", "nope"], 2, "no run 'nope'"),
        (["load", "app.py"], 2, "line 2"),
        (["prune", "--older-than", "soon"], 2, "not an age"),
        (["diagram", "-o", "x.pdf"], 2, "formats"),
    ],
)
@pytest.mark.slow
def test_trouble_is_one_clear_line(api, arguments, code, message):
    write("broken.py", "1 / 0")
    api.script(api_error(404, "model: claude-nope"))
    done = cli(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (code, "", 1), done.stderr
    assert message in done.stderr


@pytest.mark.slow
def test_a_wrong_key_is_one_clear_line(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another-dummy")
    done = cli("run", "go")
    assert (done.returncode, len(done.stderr.splitlines()), "check the API key" in done.stderr) == (1, 1, True)


@pytest.mark.slow
def test_reading_deciding_and_replaying_never_import_the_sdk(api):
    api.script(call("refund", amount=1) | {"id": "c"})
    assert cli("run", "go", "--app", "app.py", "--id", "r").returncode == 3
    for verb in (
        ["--help"],
        ["list"],
        ["show", "r"],
        ["approve", "r", "c"],
        ["replay", "r", "--app", "app.py"],
        ["stats"],
    ):
        done = python("-X", "importtime", "-m", "stateloop", *verb)
        assert (done.returncode, re.findall(r"\| +(?:anthropic|genai_prices)$", done.stderr, re.M)) == (0, [])


@pytest.mark.slow
def test_every_verb_on_one_run(api, store, monkeypatch):
    monkeypatch.setenv("STATELOOP_APP", "app:agent")
    api.always(by_turn(call("echo", text="x" * 150_000) | {"id": "e"}, call("refund", amount=1) | {"id": "c"}, "ok"))

    def data(*arguments):
        return json.loads(cli(*arguments, "--json").stdout)

    assert data("run", "go", "--id", "r")["pending"] == [
        {"id": "c", "name": "refund", "input": {"amount": 1}, "reason": "approval", "notes": []}
        | dict.fromkeys(["deadline", "key", "question", "answer_schema", "choices"])
    ]
    shown = cli("show", "r").stdout
    assert all(part in shown for part in ("step 2", "raise ValueError(text)", "stateloop approve r c", "--result e"))
    assert len(cli("show", "r", "--result", "e").stdout) == len("ValueError: \n") + 150_000
    assert (data("show", "r", "--step", "1")["steps"], data("list", "--state", "paused")[0]["id"]) == (1, "r")
    assert cli("export", "r", "app.py").returncode == 2
    assert cli("export", "r", "-").stdout.startswith('{"stateloop":2')
    assert data("pause", "r")["reason"] == "requested"
    assert data("deny", "r", "c", "--reason", "no")["pending"] == []
    assert data("limits", "r", "--max-cost", "5")["limits"]["max_cost"] == 5
    assert cli("send", "r", "hello").returncode == 0
    assert data("resume", "r")["output"] == "ok"
    assert data("fork", "r", "--step", "1", "--result", "e=fine", "--id", "f")["forked_from"] == "r"
    assert data("cancel", "f")["reason"] == "cancelled"
    assert data("export", "r", "r.jsonl", "--redact", "hel+o") == {"path": "r.jsonl"}
    assert (data("delete", "r"), cli("load", "r.jsonl").stdout) == ({"deleted": ["r"]}, "r\n")
    assert data("replay", "r.jsonl", "--live-tools")["state"] == "finished"
    assert (data("reindex"), data("stats")["tools"][0]["errors"]) == ({"errors": []}, 1)
    assert sorted(data("prune", "--older-than", "0s")["deleted"]) == ["f", "r"]
    assert lines("ledger") == []


@pytest.mark.slow
def test_escape_codes_cannot_act_on_the_terminal(api):
    api.script([HOSTILE, call("echo", text=HOSTILE), call("x" + HOSTILE)], reply(HOSTILE))
    for verb in (
        ["run", HOSTILE, "--app", "app.py", "--id", "r"],
        ["show", "r", "--full"],
        ["list"],
        ["stats"],
        ["show", "r", "--json"],
        ["diagram", "r", "--sequence"],
    ):
        done = subprocess.run([sys.executable, "-m", "stateloop", *verb], capture_output=True)
        assert done.returncode == 0
        assert not re.search("[\x1b\x07\x9b\r\u202e]", (done.stdout + done.stderr).decode())


@pytest.mark.slow
def test_show_follows_a_run_that_another_process_drives(api):
    api.script(call("wait"), "The end")
    with start("-m", "stateloop", "run", "go", "--app", "app.py", "--id", "r"):
        until(Runs().list)
        with start("-m", "stateloop", "show", "r", "--follow") as follower:
            until(lambda: "▸ wait" in follower.stdout.readline())
            Path("go-on").touch()
            assert "model: The end" in follower.stdout.read()


@pytest.mark.slow
def test_a_terminal_gets_a_spinner_streaming_and_inline_approvals(api):
    slow = lambda request: until(Path("go-on").exists) and [call("refund", amount=n) for n in (1, 2, 3)]  # noqa: E731
    api.script(slow, "All settled")
    terminal = Terminal("run", "go", "--app", "app.py")
    terminal.expect("waiting for the model")
    Path("go-on").touch()
    for prompt, answer in [
        ("[l]ater:", "\n"),
        ("[l]ater:", "y\n"),
        ("[l]ater:", "n\n"),
        ("Reason", "no\n"),
        ("[l]ater:", "e\n"),
        ("JSON", "{\n"),
        ("not valid JSON", "e\n"),
        ('"amount": 3}', "\x1b[D0\n"),
    ]:
        terminal.expect(prompt, answer)
    terminal.expect("finished:")
    assert (terminal.process.wait(), sorted(lines("ledger"))) == (0, ["1", "30"])


@pytest.mark.slow
def test_a_chat_can_be_left_and_picked_up_again(api):
    api.script("Hello", call("refund", amount=5), "Done")
    first = Terminal("chat", "c", "--app", "app.py")
    first.expect("you>", "Hi\n")
    first.expect("you>", "Refund 5\n")
    first.expect("[l]ater:", "l\n")
    first.expect("you>", "\x04")
    first.expect("stateloop chat c --app app.py")
    second = Terminal("chat", "c", "--app", "app.py")
    second.expect("[l]ater:", "y\n")
    second.expect("you>", "/quit\n")
    assert (first.process.wait(), second.process.wait(), Runs().get("c").output, lines("ledger")) == (
        0,
        0,
        "Done",
        ["5"],
    )


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_the_installed_demo_runs_beside_a_users_own_modules(tmp_path, source):
    if not os.environ.get("CI"):
        pytest.skip("installs into a new environment; set CI=1 to run it")
    python("-m", "venv", "fresh", check=True)
    if source == "wheel":
        python("-m", "build", "--outdir", "dist", ROOT, check=True)
    target = next(Path("dist").glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run(["fresh/bin/pip", "install", "-q", target], check=True)
    (folder := tmp_path / "empty").mkdir()
    for name in ("tools", "engine", "states"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")

    def installed(*arguments):
        return subprocess.run(
            [tmp_path / "fresh/bin/stateloop", *arguments], cwd=folder, capture_output=True, text=True
        )

    assert "cost $14.48 together" in installed("demo").stdout
    assert len(list(folder.iterdir())) == 3
    assert "needs the `ui` extra" in installed("ui").stderr
    assert list(tmp_path.glob("fresh/lib/*/site-packages/stateloop/web/templates/run.html"))


def test_the_demo_needs_no_key_and_shows_a_cap_a_refusal_and_a_kill(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    done = cli("demo", "--store", "demo.db")
    assert all(part in done.stdout for part in ("scripted", "is 819.4", "Collison", "$14.48", "in the ledger: 1"))
    assert all(part in done.stderr for part in ("capped (max-steps)", "Killed process", "paused (in-doubt)"))
    assert [info.state for info in Runs("demo.db").list()] == ["finished"] * 4
    assert re.search(r"✗ refund.*not possible in the phase 'identify'.*✓ verify.*✓ refund", done.stderr, re.S)


@pytest.mark.slow
def test_what_a_tool_prints_stays_out_of_a_piped_answer(api):
    write("noisy.py", "import stateloop\ndef debug(): print('DEBUG')\nagent = stateloop.Agent(tools=[debug])")
    api.script(call("debug"), "ok")
    assert json.loads(cli("run", "go", "--app", "noisy.py", "--json").stdout)["output"] == "ok"
