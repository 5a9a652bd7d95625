"""Asking the person at the terminal to decide a call, or to answer its question."""

import json
from typing import Any

from ..engine.inputs import checked_arguments
from ..engine.runs.api import Runs
from ..engine.runs.controls import is_past
from ..states.call import Pending
from ..states.errors import InvalidDecision, InvalidInput
from ..states.run import Run
from ..tools.waits import answer_from_text
from .descriptions import describe_terms
from .formats import as_json, set_off
from .reports import print_unread
from .terminal import ask, note


def can_ask(call: Pending) -> bool:
    return call.reason == "approval" or bool(call.question)


def ask_about(runs: Runs, run: Run[Any], call: Pending) -> bool:
    """False if the person leaves it for later. An approval's arguments are shown whole."""
    is_approval = call.reason == "approval"
    heading = f"{call.name} needs approval:\n{as_json(call.input, 2)}" if is_approval else f"{call.name} asks:"
    note("\n".join(["", heading, *map(set_off, describe_terms(call))]), "yellow")
    print_unread(run, runs.store)
    while True:
        try:
            return (_ask_for_approval if is_approval else _ask_for_answer)(runs, run, call)
        except (InvalidInput, InvalidDecision) as error:
            note(str(error), "red")
            if is_past(call.deadline) or call not in runs.get(run.id).pending:
                return True


def _ask_for_answer(runs: Runs, run: Run[Any], call: Pending) -> bool:
    if text := ask("Answer (or nothing, for later): "):
        runs.answer(run.id, call.id, answer_from_text(call.answer_schema, text), step=run.steps)
    return bool(text)


def _ask_for_approval(runs: Runs, run: Run[Any], call: Pending) -> bool:
    while True:
        answer = ask("Approve? [y]es, [n]o, [e]dit, [l]ater: ")
        choice = "l" if answer is None else answer.lower()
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
