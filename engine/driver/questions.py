"""What the planner has to ask of the user's code, and the answers that it has had."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ...states.call import Call
from ...states.history import Content
from ...states.parts import Leaving, Queued
from ...states.run import Run
from ...tools.running import Ending, returned
from ...tools.threads import in_thread
from ..config import Config
from .exits import ExitVerdict, judge_exit
from .hooking import context_for, hooked_note
from .review import Review
from .screening import Screened, judge, screen

Question = Callable[[], Awaitable[None]]


async def ask_all(questions: list[Question]) -> None:
    for question in questions:
        await question()


class Answers:
    """They last only until the planner has saved what follows from them."""

    def __init__(self, config: Config, deps: Callable[[], Any]) -> None:
        self._config = config
        self._deps = deps
        self._calls: list[Call] = []
        self._phase_left: str | None = None
        self._screened: dict[int, Screened] = {}
        """For those calls, by position, and until the run moves."""
        self._exit: tuple[str, ExitVerdict] | None = None
        self.notes: dict[int | None, Content] = {}
        """Unread messages as the hooks left them, by the numbers of their events."""
        self._passed: dict[tuple[int, int], Ending] = {}
        """The answers to waits as the hooks left them, by step and position."""

    def screened(self, run: Run[Any], call: Call) -> Screened:
        if run.calls is not self._calls or run.phase_just_left != self._phase_left:
            self._phase_left = run.phase_just_left
            self._calls = run.calls
            self._screened = {}
        known = self._screened.get(call.position)
        if known is None or known.given is not call.input:  # A person or a hook may have changed the arguments.
            self._screened[call.position] = screen(self._config, run, call)
        return self._screened[call.position]

    def exit(self, leaving: Leaving) -> ExitVerdict | None:
        return self._exit[1] if self._exit and self._exit[0] == leaving.id else None

    def passed(self, run: Run[Any], call: Call) -> Ending | None:
        return self._passed.get((run.steps, call.position))

    def about_answer(self, run: Run[Any], call: Call) -> Question:
        step = run.steps

        async def ask() -> None:
            screened = await in_thread(screen, self._config, run, call, True)
            review = Review(self._config, run, call, screened.arguments, self._deps())
            ending = await review.of(returned(call.answer, review.room))
            self._passed = {place: kept for place, kept in self._passed.items() if place[0] == step}
            self._passed[step, call.position] = ending

        return ask

    def about_call(self, run: Run[Any], call: Call) -> Question:
        return partial(judge, self._config, run, call, self.screened(run, call), context_for(run, self._deps(), call))

    def about_exit(self, run: Run[Any], leaving: Leaving) -> Question:
        async def ask() -> None:
            self._exit = (
                leaving.id,
                await judge_exit(self._config, run, leaving, context_for(run, self._deps(), leaving)),
            )

        return ask

    def about_note(self, run: Run[Any], message: Queued) -> Question:
        async def ask() -> None:
            self.notes[message.note] = await hooked_note(self._config, message.content, context_for(run, self._deps()))

        return ask
