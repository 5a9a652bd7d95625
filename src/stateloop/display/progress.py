"""Driving a run in front of a person: progress as it happens, questions inline, and the way on at the end."""

import sys
from collections.abc import Generator
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from ..engine.agent import Agent
from ..engine.driver.sync import resume_hint
from ..engine.runs import updates
from ..states.call import Pending
from ..states.history import describe_all
from ..states.run import Run
from ..states.table import AWAITING, FAILED, FINISHED
from .asking import ask_about, can_ask
from .commands import Commands
from .formats import as_json, duration, money, plural, shorten
from .reports import exit_code, print_ways_on
from .terminal import DIM, note, say, say_json

LINE_CHARS = 160


@dataclass
class RunDisplay:
    """Shows one agent's runs on the terminal as they go."""

    agent: Agent[Any]
    commands: Commands
    as_json: bool = False
    asks: bool = field(default_factory=lambda: sys.stdin.isatty() and sys.stderr.isatty())
    """Whether to ask for approvals and answers here, or leave the run paused."""
    explains: bool = True
    """Whether to print how an unfinished run can go on."""
    chatting: bool = False
    """A chat leaves out changes of state and totals."""
    _mid_line: bool = False
    _answer_shown: bool = False

    def drive(self, stream: Generator[Any, None, None]) -> int:
        """Follow a run until it rests, asking for approvals and answers on the way. Returns the exit code."""
        resume_hint.set(self._hint)
        run = self._follow(stream)
        while run.reason in ("approval", "waiting") and (calls := self._to_ask(run)):
            if not all(ask_about(self.agent.runs, run, call) for call in calls):
                run = self.agent.runs.get(run.id)
                break
            run = self._follow(self.agent.stream(run_id=run.id))
        return self.report(run)

    def _to_ask(self, run: Run[Any]) -> list[Pending]:
        return [call for call in run.pending if can_ask(call)] if self.asks and not self.as_json else []

    def _hint(self, run_id: str) -> str:
        return "Interrupted, and saved." + ("" if self.chatting else f" Go on with: {self.commands.resume(run_id)}")

    def _follow(self, stream: Generator[Any, None, None]) -> Run[Any]:
        # In a pipe, stdout gets the whole answer and nothing else, since text cannot be taken back.
        streams = sys.stdout.isatty() and not self.as_json
        console = Console(stderr=True)
        wheel = Spinner("dots", "waiting for the model")
        spinner = Live(wheel, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        self._answer_shown = False
        # What tools print must not mix with an answer that another program reads.
        with closing(stream), redirect_stdout(sys.stdout if streams else sys.stderr):
            try:
                while True:
                    if console.is_terminal and not self._mid_line:
                        spinner.start(refresh=True)
                    update = next(stream)
                    if isinstance(update, updates.ThinkingDelta):
                        continue
                    spinner.stop()
                    if isinstance(update, Run):
                        return update
                    if isinstance(update, updates.StateChanged):
                        wheel.update(text="waiting for the model" if update.state == AWAITING else "running tools")
                    self._show(update, streams)
            except (KeyboardInterrupt, SystemExit) as interrupt:
                spinner.stop()
                stream.throw(interrupt)
                raise
            finally:
                spinner.stop()
                self._end_line()

    def _end_line(self) -> None:
        if self._mid_line:
            say("")
        self._mid_line = False

    def _show(self, update: updates.Update, streams: bool) -> None:
        if isinstance(update, updates.TextDelta):
            if streams:
                say(update.text, end="")
                self._mid_line = not update.text.endswith("\n")
                self._answer_shown = True
            return
        self._end_line()
        match update:
            # A failure gets one line, at the end.
            case updates.StateChanged() if update.state != FAILED and not self.chatting:
                note(f"{update.source} → {update.state} ({update.reason or update.trigger})", DIM)
            case updates.PhaseChanged():
                note(f"phase {update.source} → {update.phase}", "magenta")
            case updates.CallStarted():
                note(shorten(f"▸ {update.name}({as_json(update.input)})", LINE_CHARS), "cyan")
            case updates.CallEnded():
                mark, colour = ("✗", "red") if update.is_error else ("✓", "green")
                line = f"{mark} {update.name} [{duration(update.seconds)}] {describe_all(update.content)}"
                note(shorten(line, LINE_CHARS), colour)
            case updates.Discard() if update.retrying:
                note(shorten(f"asking again: {update.why}", LINE_CHARS), "yellow")

    def report(self, run: Run[Any]) -> int:
        """Print the answer, or how to go on. Returns the exit code."""
        if self.as_json:
            say_json(run)
        elif run.state == FINISHED and not self._answer_shown:
            say(run.text)
        if run.state == FINISHED and not self.chatting:
            figures = f"{plural(run.steps, 'step')}, {run.usage.total_tokens:,} tokens, cost {money(run.cost)}"
            note(f"{run.id} finished: {figures}", DIM)
        elif run.reason == "cancelled" and self.chatting:
            note("The last answer was stopped.", DIM)
        elif run.state != FINISHED and self.explains:
            print_ways_on(run, self.commands)
        return exit_code(run)
