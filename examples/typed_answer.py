"""An answer as a pydantic model, from a tool that uses the application's own objects."""

from pydantic import BaseModel

from stateloop import Agent, ToolContext, tool


class Balance(BaseModel):
    customer: str
    euros: float


@tool(idempotent=True)
def current_customer(ctx: ToolContext[dict[str, object]]) -> dict[str, object]:
    """Look up the customer who is asking."""
    return ctx.deps


agent = Agent(tools=[current_customer], output_type=Balance)
print(repr(agent.run("What is my balance?", deps={"name": "Example Ltd", "cents": 1250}).output))
