"""An agent's configuration, checked and split into what is saved with a run and what never is."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ..states.errors import InvalidInput, InvalidTool, explain
from ..states.history import Json, text_of
from ..states.limits import Limits
from ..states.phase_table import MOVE_TO, SavedExit
from ..states.run import Run
from ..states.run_state import Setup
from ..states.table import END
from ..tools import api_tools, schemas
from ..tools.checks import Check
from ..tools.definition import Options, Tool
from ..tools.threads import in_thread
from ..tools.toolbox import Toolbox
from ..tools.values import plain
from .hooks import Chains, Hooks, chains_of
from .inputs import checked_content, checked_name, limit_changes
from .model.client import Model
from .phases import Guards, Phase, build, move_to
from .redaction import secrets_in

OnDoubt = Literal["pause", "tell-model"]
MAX_AGENT_DEPTH = 5
# Taken from the live agent at each request, because they can hold credentials.
UNSAVED_PARAMS = ("extra_headers", "extra_query", "fallback_credit_token")
REFUSED_PARAMS = {
    "model": "use Agent(model=)",
    "system": "use Agent(system=)",
    "tools": "use Agent(tools=)",
    "max_tokens": "use Limits(max_tokens=)",
    "messages": "pass the prompt to run()",
    "stream": "use agent.stream()",
    "thread": "the journal holds the history",
    "compaction": "it would make every reply a summary; use context_management, or the default compaction",
    "extra_body": "put its fields in params itself",
    "timeout": "set it on the client",
    "api_key": "set it on the client",
}


@dataclass
class Config:
    """All that an `Agent` was given, apart from its store."""

    name: str | None
    setup: Setup
    """The part that is saved with a run."""
    limits: Limits
    toolbox: Toolbox
    guards: Guards
    hooks: Chains
    on_doubt: OnDoubt
    live_params: Json
    """`params`, with the credentials that are never saved."""
    parse: Callable[[str], Any] | None
    """Makes an answer into the `output_type`."""
    model: Model | None
    deps: Callable[[Run[Any]], Any] | None
    _default_model: Model | None = None
    _offered: tuple[Setup, set[Any]] | None = None

    @property
    def tools(self) -> dict[str, Tool[..., Any]]:
        return self.toolbox.tools

    def tool_for(self, run: Run[Any], name: str) -> Tool[..., Any] | None:
        """A run keeps its phases, and so its `move_to`, whatever today's agent has."""
        return move_to if name == MOVE_TO and run.phase else self.tools.get(name)

    def guard_for(self, phase: str, exits: Sequence[SavedExit], place: int) -> Check | None:
        """Today's guard for one of a phase's saved exits: that of an exit which is the same in all else."""
        alike = [other for other, exit in enumerate(exits) if exit == exits[place]]
        guards = self.guards.get((phase, exits[place]), [])
        return guards[alike.index(place)] if len(guards) == len(alike) else None

    def for_child(self, tool: "SubAgent", run: Run[Any], deps: Any) -> "Config":
        """`run` and `deps` are the parent's."""
        return replace(
            tool.config, hooks=tool.config.hooks.under(self.hooks, deps=deps, phase=run.phase, _data=run.data)
        )

    async def default_model(self) -> Model:
        def load() -> Model:
            from .model.sdk import default_model

            return default_model()

        self._default_model = self._default_model or await in_thread(load)  # Importing the SDK takes over a second.
        return self._default_model

    def offered(self, setup: Setup) -> set[Any]:
        """The names of the tools in a run's saved set-up."""
        known = self._offered
        if known is None or known[0] is not setup:
            known = self._offered = setup, {definition.get("name") for definition in setup.tools}
        return known[1]

    def secrets(self) -> tuple[str, ...]:
        """The credentials of this agent and its sub-agents."""
        found: list[str] = []
        for config in self.family():
            live = config.live_params
            servers = live.get("mcp_servers", ())
            found += secrets_in(live, live.get("extra_headers", {}), live.get("extra_query", {}), *servers)
            found += [server["url"] for server in servers if server.get("url")]
            found += [key for model in (config.model, config._default_model) if model for key in model.secrets]
        return tuple(found)

    def family(self) -> list["Config"]:
        children = [tool.config for tool in self.tools.values() if isinstance(tool, SubAgent)]
        return [self, *[member for child in children for member in child.family()]]

    def depth(self) -> int:
        return 1 + max((t.config.depth() for t in self.tools.values() if isinstance(t, SubAgent)), default=0)

    def passes_on_deps(self) -> bool:
        """Whether any of the user's code would be given this agent's `deps`."""
        return self.has_check_on("ctx") or any(
            tool.config.deps is None and tool.config.passes_on_deps()
            if isinstance(tool, SubAgent)
            else tool.takes_context or (tool.reconciler is not None and "ctx" in tool.reconciler.names)
            for tool in self.tools.values()
        )

    def has_check_on(self, *names: str) -> bool:
        """Whether a predicate, a guard or a hook names any of these."""
        guards = [guard for alike in self.guards.values() for guard in alike]
        checks = [*self.hooks.checks, *guards, *(tool.predicate for tool in self.tools.values())]
        return any(name in check.names for check in checks if check for name in names)

    def parser_for(self, run: Run[Any]) -> Callable[[str], Any] | None:
        """A run that was started for text stays a run for text."""
        return self.parse if run.setup.answer_format else None

    async def why_invalid(self, run: Run[Any], reply: Json) -> str | None:
        """What is wrong with a reply as a typed answer.

        Only against the type that the model is held to. Under an earlier one, no correction could succeed.
        """
        is_answer = run.purpose != "summary" and reply.get("stop_reason") in END
        if is_answer and self.parse and run.setup.answer_format == self.setup.answer_format:
            return await in_thread(_problem_with, self.parse, text_of(reply["content"]))
        return None


def _problem_with(parse: Callable[[str], Any], answer: str) -> str | None:
    """It runs the user's validators, which may take any time."""
    try:
        parse(answer)
    except Exception as error:
        why: str = plain(explain(error) if isinstance(error, ValidationError) else repr(error))
        return why[:2_000]
    return None


class SubAgent(Tool[..., Any]):
    """An agent as a tool. The engine drives it as a run of its own, so its function is never called."""

    def __init__(self, config: Config, name: str, description: str, options: Options) -> None:
        if config.depth() >= MAX_AGENT_DEPTH:
            raise InvalidTool(f"Tool {name!r} cannot be used: agents may nest {MAX_AGENT_DEPTH} deep at most.")

        def delegate(task: str) -> None:
            raise InvalidTool(f"{name} is a sub-agent. Give it to an Agent as it is, with options set by as_tool().")

        task = {
            "type": "string",
            "pattern": r"\S",
            "description": "The whole task; the agent sees nothing else.",
        }
        schema = {
            "type": "object",
            "properties": {"task": task},
            "required": ["task"],
            "additionalProperties": False,
        }
        super().__init__({"name": name, "description": description, "input_schema": schema}, delegate, **options)
        self.config = config


def make_config(
    *,
    model: str,
    tools: Iterable[Any],
    phases: Iterable[Phase],
    hooks: Hooks | Iterable[Hooks],
    system: Any,
    name: str | None,
    client: Model | None,
    limits: Limits | None,
    params: Json | None,
    output_type: Any,
    on_doubt: OnDoubt,
    deps: Callable[[Run[Any]], Any] | None,
) -> Config:
    if deps is not None and not callable(deps):
        raise InvalidInput("An agent's `deps` is a function of the run, such as `deps=lambda run: database`.")
    if on_doubt not in ("pause", "tell-model"):
        raise InvalidInput(f"on_doubt must be 'pause' or 'tell-model', not {on_doubt!r}.")
    if callable(tools) or isinstance(tools, dict | str):
        raise InvalidInput("`tools` must be a list, even of one tool.")
    model = checked_name("The model", model)
    toolbox = Toolbox(tools)
    phase_table, guards = build(phases, toolbox, model)
    api_tools.check_together(toolbox.definitions)
    live = _checked_params(params or {})
    saved = {key: value for key, value in live.items() if key not in UNSAVED_PARAMS}
    if "mcp_servers" in saved:
        saved["mcp_servers"] = [_without_credentials(server) for server in saved["mcp_servers"]]
    parse = None
    if output_type not in (None, str):
        schema, parse = _typed(output_type)
        saved["output_config"] = saved.get("output_config", {}) | {"format": {"type": "json_schema", "schema": schema}}
    has_system = system.strip() if isinstance(system, str) else system
    setup = Setup(
        model=model,
        system=checked_content("The system prompt", system, kinds=("text",)) if has_system else None,
        tools=toolbox.definitions,
        params=saved,
        idempotent=[tool.name for tool in toolbox.tools.values() if tool.idempotent],
        phase_table=phase_table,
    )
    name = None if name is None else checked_name("An agent's name", name)
    own_limits = Limits(**limit_changes(limits))
    return Config(name, setup, own_limits, toolbox, guards, chains_of(hooks), on_doubt, live, parse, client, deps)


def _checked_params(params: Json) -> Json:
    for key, instead in REFUSED_PARAMS.items():
        if key in params:
            raise InvalidInput(f"params cannot set {key!r}: {instead}.")
    try:
        checked: Json = plain(params)
    except ValueError as error:
        raise InvalidInput(f"params must be JSON data: {error}.") from None
    if isinstance(checked.get("betas"), str):
        checked["betas"] = checked["betas"].split(",")
    return checked


def _without_credentials(server: Json) -> Json:
    """Tokens also turn up in a URL's path, query and user part, so only its host is kept."""
    host = urlsplit(server.get("url", "")).netloc.rpartition("@")[2]
    return {key: value for key, value in server.items() if key not in ("authorization_token", "url")} | {"host": host}


def _typed(output_type: Any) -> tuple[Json, Callable[[str], Any]]:
    try:
        if isinstance(output_type, dict | str):
            raise ValueError("give a type, such as a pydantic model")
        adapter = TypeAdapter(output_type)
        return schemas.to_strict(adapter.json_schema()), adapter.validate_json
    except (ValueError, PydanticUserError) as error:
        raise InvalidInput(f"output_type {output_type!r} cannot be used: {str(error).splitlines()[0]}") from None
