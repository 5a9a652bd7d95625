"""Replay: the one loop, with a tape for its log and the recording behind both ports.

Today's agent makes every plan again, and each is checked against the recorded one. Messages need no check of their
own, since they are a fold of events that have been checked.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import count
from typing import Any

from ...states import events as ev
from ...states.errors import InvalidInput
from ...states.fold_calls import find_call
from ...states.history import Content, Json
from ...states.run import Run
from ...tools.threads import in_thread
from ..config import Config
from ..driver.hooking import context_for, hooked_message
from ..driver.loop import drive
from ..driver.mailbox import Mailbox
from ..driver.planner import Planner
from ..driver.ports import ModelPort, ToolPort
from ..driver.questions import Answers, Question, ask_all
from ..driver.screening import screen
from ..redaction import masker, matches
from ..runs import originals
from ..runs.export import PathLike
from ..runs.recording import find_recording
from ..store import Store
from .recorded import RecordedModel, RecordedTools, hooked_result
from .rehook import ask_again
from .tape import Playback, Tape

MODEL_OUTCOMES = (ev.Replied, ev.RequestFailed, ev.RequestDropped)


async def replay(
    configs: Sequence[Config],
    store: Store,
    source: PathLike | Run[Any],
    live_tools: bool | Collection[str] = False,
    normalize: Callable[[str], str] | None = None,
    deps: Any = None,
    prompt: Content | None = None,
    data: Json | None = None,
) -> Run[Any]:
    """`configs` has the agent of each set-up of the run, or only that of the last."""
    name = source.id if isinstance(source, Run) else source
    recording = await in_thread(find_recording, store, name, isinstance(source, Run))
    named = set() if isinstance(live_tools, bool) else {live_tools} if isinstance(live_tools, str) else {*live_tools}
    if unknown := named - {name for config in configs for member in config.family() for name in member.tools}:
        raise InvalidInput(f"live_tools names {sorted(unknown)}, which the agent does not have.")
    mask = masker()
    tidy = normalize or str

    def same_text(recorded: str, today: str) -> bool:
        return matches(tidy(recorded), tidy(today)) or matches(tidy(recorded), tidy(mask(today)))

    # A fork's events name the original until the point where it was forked.
    journals = recording.journals
    originals.current_finder.set(
        lambda run_id, call: originals.find_in(journals.get(run_id) or journals[recording.root], run_id, call)
    )
    tape = Tape(configs, recording.root, Playback(recording, named or live_tools, same_text, deps))
    if len(configs) not in (1, tape.adoptions_ahead + 1):
        raise InvalidInput(f"`earlier` needs one agent for each time that the run adopted: {tape.adoptions_ahead}.")
    await _play(tape, prompt, data)
    tape.run._parse = configs[-1].parser_for(tape.run)
    return tape.run


async def _play(tape: Tape, prompt: Content | None = None, data: Json | None = None) -> None:
    """`prompt` and `data` are what the run should have been started with."""
    model = RecordedModel(tape)
    tools = RecordedTools(tape, _play)
    planner = _TapePlanner(tape, model)
    world = _InRecordedOrder(tape, planner, model, tools)
    tape.check_agent()
    if any(config.has_check_on("ctx") for config in tape.configs):
        await tape.load_deps()
    if prompt is not None:
        hooked = await hooked_message(tape.config, prompt, context_for(tape.run, tape.deps))
        tape.compare("prompt", tape.run.prompt, hooked)
        tape.compare("data", tape.run.data, data or {})
    await _check_message(tape, tape.peek(-1))
    try:
        await drive(tape, planner, world)
        while tape.peek():  # The run was at rest, and then someone did something.
            for event in await world.act(tape.run):
                tape.record(event)
            await drive(tape, planner, world)
    finally:
        await tools.close()


async def _check_message(tape: Tape, event: ev.Event | None) -> None:
    if isinstance(event, ev.Started | ev.Resumed):
        message = event.prompt if isinstance(event, ev.Started) else event.message
        if message is not None:
            hooked = partial(hooked_message, tape.config, message, context_for(tape.run, tape.deps))
            await ask_again(tape, "message", message, bool(event.replaced), hooked)


async def _check_answer(tape: Tape, event: ev.Answered) -> None:
    """One that no hook had to pass is shown to today's."""
    call = find_call(tape.run, event)
    if call and call.wait and not call.wait.is_hooked:
        saved = event.original or event.content
        arguments = screen(tape.config, tape.run, call).arguments
        await ask_again(tape, "result", saved, False, partial(hooked_result, tape, call, arguments, saved, False))


class _InRecordedOrder:
    """The loop's world in a replay. Where the scheduler takes events as they happen, this follows the tape."""

    def __init__(self, tape: Tape, planner: Planner, model: ModelPort, tools: ToolPort) -> None:
        self._tape = tape
        self._planner = planner
        self._model = model
        self._tools = tools
        self._mailbox = Mailbox()

    def may_plan(self, run: Run[Any]) -> bool:
        """Exactly where the recorded driver is known to have planned: it did not while it was being stopped."""
        if isinstance(self._tape.peek(), ev.Plan):
            return not self._planner.questions(run)
        if run.calls or isinstance(self._tape.peek(-1), ev.Control):
            return False
        coming = (event for event in map(self._tape.peek, count()) if not isinstance(event, ev.Control))
        return isinstance(next(coming), MODEL_OUTCOMES)

    def is_leaving(self, run: Run[Any]) -> bool:
        return self._tape.peek() is None

    async def act(self, run: Run[Any]) -> list[ev.Event]:
        tape = self._tape
        event = tape.peek()
        if isinstance(event, ev.Plan) and (questions := self._planner.questions(run)):
            await ask_all(questions)
            return []
        if event is None or isinstance(event, ev.Plan):
            tape.diverge("today's agent " + ("waits for its calls" if run.calls else "goes on to the model"))
        if isinstance(event, MODEL_OUTCOMES):
            return [await self._model.ask(run)]
        call = find_call(run, event) if isinstance(event, ev.CallReturned | ev.CallWaited | ev.CallSuspended) else None
        if call and not tape.has_no_agent:
            self._tools.start(run, call, self._planner.screened(run, call), self._mailbox.put)
            return await self._mailbox.take()
        await _check_message(tape, event)
        if isinstance(event, ev.Answered):
            await _check_answer(tape, event)
        return [event]


class _TapePlanner(Planner):
    """Plans with the agent of the present set-up, and takes the recording's word where no agent has a say."""

    def __init__(self, tape: Tape, model: ModelPort) -> None:
        super().__init__(tape.config, model, lambda: tape.deps)
        self._tape = tape

    def due(self, run: Run[Any]) -> Sequence[ev.Plan]:
        event = self._tape.peek()
        if self._takes_recordings_word(run):
            return [event] if isinstance(event, ev.Plan) else []
        plans = super().due(run)
        # A fork's cut can fall between two plans.
        cut = next((ahead for ahead in range(len(plans)) if isinstance(self._tape.peek(ahead), ev.Forked)), None)
        return plans[:cut]

    def questions(self, run: Run[Any]) -> list[Question]:
        if self._config is not self._tape.config:  # The run has adopted.
            self._config = self._tape.config
            self._answers = Answers(self._config, lambda: self._tape.deps)
        return [] if self._takes_recordings_word(run) else super().questions(run)

    def _takes_recordings_word(self, run: Run[Any]) -> bool:
        """Where there is no code to ask, or it would be asked about something that the export has masked."""
        tape = self._tape
        leaving = run.course.leaving
        judged: list[Any] = [leaving.result] if leaving else [(call.input, call.answer) for call in run.calls]
        judged = judged or run.inbox.from_user
        if not judged:
            return False
        reads_mask = tape.is_masked(judged) or (tape.is_masked(run.data) and tape.config.has_check_on("ctx", "data"))
        return tape.has_no_agent or reads_mask
