"""Stop at a cap, then resume from the store. Needs ANTHROPIC_API_KEY."""

from typing import Literal

from stateloop import Agent, Limits, tool

PRICES = {"notebook": 12.99, "pen": 1.49}


@tool(idempotent=True)
def lookup_item(name: Literal["notebook", "pen"]) -> float:
    """Look up an item's price."""
    return PRICES[name]


@tool(idempotent=True)
def add_numbers(a: float, b: float) -> float:
    """Add two numbers."""
    return round(a + b, 10)


agent = Agent(tools=[lookup_item, add_numbers], name="shop")

if __name__ == "__main__":
    run = agent.run("What's the total cost of a notebook and a pen?", limits=Limits(max_steps=1))
    print(run.explain())
    print(agent.resume(run.id, limits=Limits(max_steps=10)).output)
