"""`Agent`: the public face of the loop. Each method builds an order and hands it to a session."""

import copy
import dataclasses
import os
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Iterable, Mapping, Sequence
from typing import Any, Generic, TypedDict, Unpack

from ..states.errors import InvalidInput
from ..states.history import Json
from ..states.limits import Limits
from ..states.run import Output, Run
from ..tools.definition import Options, Tool
from ..tools.threads import in_thread
from ..tools.waits import Timeout
from .config import OnDoubt, SubAgent, make_config
from .driver import sync
from .driver.incoming import hooked_order
from .driver.session import Session
from .driver.start import Order, submit
from .histories import checked_history
from .hooks import Hooks
from .inputs import (
    checked_content,
    checked_data,
    checked_message,
    checked_message_id,
    checked_name,
    checked_run_id,
    checked_tags,
    limit_changes,
    new_run_id,
)
from .model.client import Model
from .observers import tell_observers
from .phases import Phase
from .proofs import path_to
from .replay.replay import replay
from .runs.api import Runs
from .runs.async_api import AsyncRuns
from .runs.updates import Update
from .store import Location

DEFAULT_MODEL = "claude-sonnet-5-6"

Prompt = str | list[Any] | Json
Seed = Mapping[str, Any] | None
Replayable = str | os.PathLike[str] | Run[Any]


class _Opening(TypedDict, total=False):
    run_id: str | None
    data: Seed
    """The run's own mapping, to begin with."""
    tags: Mapping[str, str] | None
    """To find the run by. Its sub-agents and forks inherit them."""
    history: Sequence[Any] | None
    """Earlier Messages API messages, as dicts or the SDK's objects. They cost nothing, and count as no steps."""


class SubmitOptions(_Opening, total=False):
    """The keyword arguments of `submit`."""

    limits: Limits | None
    """Changes only the fields that it sets."""


class RunOptions(SubmitOptions, total=False):
    """The keyword arguments of `run`."""

    deps: Any


class ResumeOptions(TypedDict, total=False):
    """The keyword arguments of `resume`."""

    message: Prompt | None
    """A follow-up from the user. It starts the count of steps again."""
    message_id: str | None
    """A message with an id that the run knows is not delivered again."""
    limits: Limits | None
    """Changes only the fields that it sets."""
    adopt: bool
    """Move the run to this agent's present model, system prompt, tools, phases and params."""
    last_answer: bool
    """Ask a capped run for one answer without tools."""
    deps: Any


class StreamOptions(_Opening, ResumeOptions, total=False):
    """The keyword arguments of `stream`: those of `run` if there is a prompt, and otherwise those of `resume`."""


class ReplayOptions(TypedDict, total=False):
    """The keyword arguments of `replay`."""

    live_tools: bool | Collection[str]
    """Run today's tools and compare their results. A call that needed approval runs only if named here."""
    normalize: Callable[[str], str] | None
    """Applied to the text on both sides before it is compared."""
    earlier: "Sequence[Agent[Any]]"
    """For a run that has adopted: the agent of each earlier set-up, oldest first."""
    deps: Any


def _as_model(client: Any) -> Model | None:
    if client is None or isinstance(client, Model):
        return client
    from .model.sdk import SdkModel

    return SdkModel(client)


class Agent(Generic[Output]):
    """A model, its tools and its limits. It holds no run state, so one agent can drive many runs at once."""

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        tools: Iterable[Any] = (),
        phases: Iterable[Phase] = (),
        hooks: Hooks | Iterable[Hooks] = (),
        system: str | list[Any] | None = None,
        name: str | None = None,
        store: Location = None,
        client: Any = None,
        limits: Limits | None = None,
        params: Json | None = None,
        output_type: type[Output] | None = None,
        on_doubt: OnDoubt = "pause",
        deps: Callable[[Run[Any]], Any] | None = None,
    ) -> None:
        self.config = make_config(
            model=model,
            tools=tools,
            phases=phases,
            hooks=hooks,
            system=system,
            name=name,
            client=_as_model(client),
            limits=limits,
            params=params,
            output_type=output_type,
            on_doubt=on_doubt,
            deps=deps,
        )
        self.runs = self._runs_in(store)
        tell_observers(self.config)

    @property
    def name(self) -> str | None:
        """What workers, `stats` and the inspector know the agent by."""
        return self.config.name

    @property
    def aruns(self) -> AsyncRuns:
        """`runs`, for coroutines."""
        return AsyncRuns(self.runs)

    def using(self, *, store: Location = None, client: Any = None) -> "Agent[Output]":
        """The same agent on another store or client."""
        other = copy.copy(self)
        other.config = dataclasses.replace(self.config, model=_as_model(client) or self.config.model)
        other.runs = other._runs_in(store or self.runs.store)
        return other

    def _runs_in(self, store: Location) -> Runs:
        runs = Runs(store)
        runs.secrets = self.config.secrets
        return runs

    def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Run[Output]:
        """Start a run and drive it until it rests. With a known id and the same prompt, carry that run on."""
        return sync.run(self._start(prompt, options))

    async def arun(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Run[Output]:
        """`run`, for a coroutine."""
        return await self._start(prompt, options).run()

    def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> Run[Output]:
        """Carry a run on from its journal, in this process or any other."""
        return sync.run(self._resume(run_id, options))

    async def aresume(self, run_id: str, **options: Unpack[ResumeOptions]) -> Run[Output]:
        """`resume`, for a coroutine."""
        return await self._resume(run_id, options).run()

    def stream(
        self, prompt: Prompt | None = None, **options: Unpack[StreamOptions]
    ) -> Generator[Update | Run[Output], None, None]:
        """Like `run`, or like `resume` if there is no prompt, but yields updates and then the `Run`."""
        return sync.stream(self._either(prompt, options))

    def astream(
        self, prompt: Prompt | None = None, **options: Unpack[StreamOptions]
    ) -> AsyncGenerator[Update | Run[Output], None]:
        """`stream`, for a coroutine."""
        return self._either(prompt, options).stream()

    def replay(self, recording: Replayable, **options: Unpack[ReplayOptions]) -> Run[Output]:
        """Check today's agent against an exported file, or a run in its store. Raises `ReplayMismatch`."""
        return sync.call(self.areplay(recording, **options))

    async def areplay(self, recording: Replayable, **options: Unpack[ReplayOptions]) -> Run[Output]:
        """`replay`, for a coroutine."""
        earlier = [agent.config for agent in options.get("earlier", ())]
        rest: Json = {name: value for name, value in options.items() if name != "earlier"}
        return await replay([*earlier, self.config], self.runs.store, recording, **rest)

    def path_to(self, target: Any, *, without: Any = None) -> list[str] | None:
        """The shortest list of phases by which any model could reach a tool or a phase, or `None` if none could.

        With `without`, that tool must not have succeeded on the way, or that phase have been entered.
        """
        return path_to(self.config, target, without)

    def submit(self, prompt: Prompt, **options: Unpack[SubmitOptions]) -> str:
        """Save a run for a worker to drive, and return its id at once."""
        return sync.call(self.asubmit(prompt, **options))

    async def asubmit(self, prompt: Prompt, **options: Unpack[SubmitOptions]) -> str:
        """`submit`, for a coroutine."""
        _check_names(options, SubmitOptions)
        order = self._start(prompt, options).order
        if self.config.hooks.message:
            order = await hooked_order(self.config, self.runs.store, order)
        await in_thread(submit, self.config, self.runs.store, order)
        return order.run_id

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        approval: bool | Callable[..., Any] = False,
        approval_timeout: Timeout = None,
        sequential: bool = False,
        defer_loading: bool = False,
    ) -> Tool[..., Any]:
        """This agent as a tool of another. Each call is a child run in the parent's store."""
        name = name or self.name
        if name is None:
            raise InvalidInput("A sub-agent needs a name: Agent(name=...) or as_tool(name=...).")
        description = description or f"Give a task to the {name} agent, and get its answer."
        options = Options(
            approval=approval, approval_timeout=approval_timeout, sequential=sequential, defer_loading=defer_loading
        )
        return SubAgent(self.config, name, description, options)

    def _start(self, prompt: Prompt, options: Mapping[str, Any]) -> Session:
        _check_names(options, RunOptions)
        given = {name: value for name, value in options.items() if value is not None}
        order = Order(
            checked_name("A run id", given["run_id"]) if "run_id" in given else new_run_id(),
            checked_content("The prompt", prompt),
            limits=limit_changes(given.get("limits")),
            deps=given.get("deps"),
            data=checked_data(given["data"]) if "data" in given else None,
            tags=checked_tags(given["tags"]) if "tags" in given else None,
            history=checked_history(given["history"]) if "history" in given else None,
        )
        return Session(self.config, self.runs.store, order)

    def _resume(self, run_id: str, options: Mapping[str, Any]) -> Session:
        _check_names(options, ResumeOptions)
        message = options.get("message")
        if message is None and options.get("message_id") is not None:
            raise InvalidInput("A message_id names a message. Give the message too.")
        order = Order(
            checked_run_id(run_id),
            message=None if message is None else checked_message(message),
            message_id=checked_message_id(options.get("message_id")),
            limits=limit_changes(options.get("limits")),
            adopt=options.get("adopt", False),
            last_answer=options.get("last_answer", False),
            deps=options.get("deps"),
        )
        return Session(self.config, self.runs.store, order)

    def _either(self, prompt: Prompt | None, options: Mapping[str, Any]) -> Session:
        _check_names(options, StreamOptions)
        unset = {"adopt": False, "last_answer": False}
        given = {name: value for name, value in options.items() if value is not None and value is not unset.get(name)}
        if prompt is not None and given.keys() <= RunOptions.__annotations__.keys():
            return self._start(prompt, given)
        run_id = given.pop("run_id", None)
        if prompt is None and run_id is not None and given.keys() <= ResumeOptions.__annotations__.keys():
            return self._resume(run_id, given)
        raise InvalidInput("Give a prompt to start a run, or only a run_id to resume one.")


def _check_names(options: Mapping[str, Any], known: type) -> None:
    """A misspelt option must not be ignored, since it may be a cap."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise InvalidInput(f"There is no option {min(unknown)!r}. The options are {', '.join(known.__annotations__)}.")
