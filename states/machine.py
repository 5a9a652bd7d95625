"""A table of rows as a `transitions` machine. A run's table and a call's table are both one of these."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Generic, TypeVar

from transitions import Machine, MachineError

from .errors import IllegalTransition

StateT = TypeVar("StateT", bound=str, covariant=True)
NAME = "stateloop"

# `transitions` logs each of our callbacks at INFO. Any machines of the application's own are left alone.
logging.getLogger("transitions.core").addFilter(lambda record: not record.getMessage().startswith(f"{NAME}: "))


@dataclass(frozen=True)
class Row(Generic[StateT]):
    """Any of `triggers` leads from any of `sources` to `dest`."""

    triggers: tuple[str, ...]
    sources: tuple[StateT, ...]
    dest: StateT
    when: str | None = None
    """The guard: the name of a fact that must hold."""


RowT = TypeVar("RowT", bound=Row[str], covariant=True)


class Table(Generic[RowT]):
    """The rows of one trigger are tried in order, and the first whose guard holds is taken."""

    def __init__(self, *rows: RowT) -> None:
        self.rows = rows
        self.machine = self._build()
        """One machine for all runs. It holds no state of its own."""
        # The answer depends on the arguments alone, and each step asks four times.
        self._choose = cache(self._fire)

    def choose(self, state: str, trigger: str, facts: Iterable[str] = ()) -> RowT:
        """The row that a trigger takes. Raises `IllegalTransition` if there is none."""
        return self._choose(state, trigger, frozenset(facts))

    def _build(self) -> Machine:
        states = list(dict.fromkeys(str(state) for row in self.rows for state in (*row.sources, row.dest)))
        machine = Machine(model=None, states=states, initial=None, auto_transitions=False, name=NAME)
        for row in self.rows:
            for trigger in row.triggers:
                machine.add_transition(
                    trigger,
                    [str(source) for source in row.sources],
                    str(row.dest),
                    conditions=partial(_holds, row),
                    after=partial(_take, row),
                )
        return machine

    def _fire(self, state: str, trigger: str, facts: frozenset[str]) -> RowT:
        taken: list[RowT] = []
        try:
            self.machine.events[trigger].trigger(SimpleNamespace(state=str(state)), facts, taken)
            return taken[0]
        except (MachineError, LookupError):
            raise IllegalTransition(f"'{trigger}' cannot happen in the state '{state}'") from None


def _holds(row: Row[str], facts: frozenset[str], taken: list[Row[str]]) -> bool:
    return row.when is None or row.when in facts


def _take(row: Row[str], facts: frozenset[str], taken: list[Row[str]]) -> None:
    taken.append(row)
