"""Two tools in one reply. Needs ANTHROPIC_API_KEY."""

from stateloop import Agent, tool
from stateloop.tools import calculator

FACTS = {"stripe": "Stripe was founded in 2010 by Patrick and John Collison."}


@tool(idempotent=True)
def search(query: str) -> str:
    """Search a small set of facts."""
    return " ".join(fact for key, fact in FACTS.items() if key in query.lower()) or "Nothing found."


agent = Agent(tools=[calculator, search], name="research")

if __name__ == "__main__":
    print(agent.run("What's 17% of 4820, and who founded Stripe?").output)
