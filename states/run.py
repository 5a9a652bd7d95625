"""A run as users meet it."""

from collections.abc import Callable
from typing import Any, Generic, cast

from pydantic import ConfigDict, PrivateAttr, ValidationError
from typing_extensions import TypeVar

from .errors import AgentMismatch, RunNotFinished, explain
from .notebook import to_html
from .readiness import explanation
from .run_state import RunState
from .table import FINISHED

Output = TypeVar("Output", default=str)


class Run(RunState, Generic[Output]):
    """The state of a run at one point of its journal. It does not change when the run goes on."""

    model_config = ConfigDict(defer_build=False)

    _parse: Callable[[str], Output] | None = PrivateAttr(default=None)
    _obstacle: str | None = PrivateAttr(default=None)
    """The way on, where the agent that returned the run knows better than the journal."""

    @property
    def output(self) -> Output:
        """The whole answer, as the agent's `output_type` if it has one."""
        if self.state != FINISHED:
            raise RunNotFinished(self.explain())
        try:
            return self._parse(self.text) if self._parse else cast(Output, self.text)
        except ValidationError as error:
            raise AgentMismatch(
                f"Run {self.id!r} answered for an earlier output_type, which does not fit today's: "
                f"{explain(error)}. Read run.text, or resume it with adopt=True and a message that asks again."
            ) from None

    def explain(self) -> str:
        """Where the run stands, why, and the way on."""
        return explanation(self, self._obstacle)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self.__dict__ == other.__dict__

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name in ("id", "state", "reason", "steps", "cost", "text")]

    def _repr_html_(self) -> str:
        return to_html(self, self.explain())
