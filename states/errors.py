"""The errors that callers catch. A run's own endings are returned, never raised."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

SHOWN_PROBLEMS = 10


def explain(error: "ValidationError") -> str:
    """Pydantic's complaints on one line, without the values, which can be large or secret."""
    problems = error.errors(include_url=False, include_input=False)[:SHOWN_PROBLEMS]
    return "; ".join(f"{'.'.join(map(str, p['loc'])) or 'the value'}: {p['msg']}" for p in problems)


class StateloopError(Exception):
    """The base of every error that stateloop raises."""


class InvalidInput(StateloopError, ValueError):
    """An argument cannot be used as given. Nothing was saved."""


class InvalidTool(InvalidInput):
    """A tool cannot be offered to the API as it is defined."""


class Blocked(StateloopError):
    """Raise this from a hook to stop a message, a call, a result or an answer.

    For a prompt or a follow-up it reaches the caller, and nothing is saved.
    """

    @property
    def reason(self) -> str:
        """Why, in the hook's words."""
        return str(self) or "no reason was given"


class InvalidDecision(StateloopError):
    """A decision names a call that is not waiting for it, or a run that cannot take it."""


class InvalidRecording(StateloopError):
    """A file is not a whole stateloop export."""


class IllegalTransition(StateloopError):
    """The table has no row for a trigger in the run's state."""


class RunNotFound(StateloopError, LookupError):
    """The store has no run with this id."""


class RunExists(StateloopError):
    """The id belongs to another run, or to one that was pruned."""


class RunBusy(StateloopError):
    """Another driver owns the run."""


class RunNotFinished(StateloopError):
    """`output` was read from a run that has no whole answer."""


class AgentMismatch(StateloopError):
    """This agent cannot carry on this run. The run is unchanged."""


class ToolMismatch(AgentMismatch):
    """An open call's tool is gone, or no longer takes the call's arguments."""


class ReplayMismatch(StateloopError, AssertionError):
    """Today's agent does not do what the recording did."""


class StoreError(StateloopError):
    """The store cannot be read or written. What it had committed is intact."""
