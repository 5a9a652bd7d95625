"""The command lines that carry a run on, for the terminal and the inspector to print."""

import os
import shlex
from dataclasses import dataclass
from typing import Any

from ..engine.model.errors import MAX_TOKENS_HINT, NOT_FOUND_HINT
from ..engine.runs.controls import is_past
from ..engine.store import Store, is_default
from ..states.call import Pending
from ..states.caps import room_to_go_on
from ..states.readiness import needs
from ..states.run import Run
from ..states.table import CAPPED, FAILED

BUILT_IN = "stateloop"


@dataclass
class Commands:
    """Command lines to paste, with the flags that find the same store and agent."""

    store: Store
    agent_options: list[str] | None = None
    """How the agent was named on the command line, if it was."""

    def line(self, verb: str, ids: list[str], *options: str) -> str:
        flags = [*options, *([] if is_default(self.store) else ["--store", self.store.name])]
        # An id from a model or a user must not be read as an option.
        words = [*flags, "--", *ids] if any(word.startswith("-") for word in ids) else [*ids, *flags]
        return shlex.join(["stateloop", verb, *words])

    def resume(self, run_id: str, *options: str) -> str:
        return self.line("resume", [run_id], *(self.agent_options or ()), *options)

    def ways_on(self, run: Run[Any]) -> list[str]:
        """The commands to choose from, ending in the one that resumes."""
        lines = []
        for call in run.pending:
            ids = [run.id, call.id]
            if is_past(call.deadline):
                continue
            if call.reason == "approval":
                lines += [self.line("approve", ids), self.line("deny", ids)]
            elif call.reason == "waiting":
                lines += [self.line("signal", [call.key, "VALUE"])] if call.key else []
                lines += [self.line("answer", [*ids, "ANSWER"])] if _needs_answer(call) else []
            else:
                lines.append(self.line("resolve", ids, "--result", "WHAT_HAPPENED") + "  # or --error, --retry")
        is_named = self.agent_options is not None or run.agent == BUILT_IN or os.environ.get("STATELOOP_APP")
        options = [] if is_named else ["--app", "YOUR_FILE.py"]
        if run.state == CAPPED and (room := room_to_go_on(run)):
            options += [f"--{room[0].replace('_', '-')}", str(room[1])]
        elif (
            run.reason == "context" or needs(run) == "higher-limit" or (run.state == FAILED and needs(run) == "message")
        ):
            options += ["--message", "WHAT_NEXT"]
        elif MAX_TOKENS_HINT in (run.detail or ""):
            options += ["--max-tokens", "FEWER"]
        elif NOT_FOUND_HINT in (run.detail or ""):
            options += [*(["--model", "MODEL"] if run.agent == BUILT_IN else []), "--adopt"]
        return [*lines, self.resume(run.id, *options)]


def _needs_answer(call: Pending) -> bool:
    return bool(call.question) or not (call.key or call.deadline)
