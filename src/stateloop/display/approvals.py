"""Asking the person at the terminal to decide a call."""

import json
from typing import Any

from ..engine.inputs import checked_arguments
from ..engine.runs.api import Runs
from ..states.call import Pending
from ..states.errors import InvalidDecision, InvalidInput
from ..states.run import Run
from .formats import as_json
from .reports import print_unread
from .terminal import ask, note


def ask_for_approval(runs: Runs, run: Run[Any], call: Pending) -> bool:
    """False if the person leaves it for later. The arguments are shown whole."""
    note(f"\n{call.name} needs approval:\n{as_json(call.input, 2)}", "yellow")
    print_unread(run, runs.store)
    while True:
        answer = ask("Approve? [y]es, [n]o, [e]dit, [l]ater: ")
        choice = "l" if answer is None else answer.lower()
        try:
            if choice in ("y", "yes"):
                runs.approve(run.id, call.id, step=run.steps, notes=len(call.notes))
            elif choice in ("n", "no"):
                runs.deny(run.id, call.id, reason=ask("Reason (optional): "), step=run.steps)
            elif choice in ("e", "edit"):
                edited = checked_arguments(ask("New arguments, as JSON: ", json.dumps(call.input)) or "")
                runs.approve(run.id, call.id, input=edited, step=run.steps, notes=len(call.notes))
            elif choice in ("l", "later"):
                return False
            else:
                continue
            return True
        except (InvalidInput, InvalidDecision) as error:
            note(str(error), "red")
            if call not in runs.get(run.id).pending:
                return True
