"""A small agent, for the tests beside it."""

from stateloop import Agent, tool

refunded = []


@tool(idempotent=True)
def lookup_order(order_id: str) -> dict[str, object]:
    """Look up an order by its id."""
    return {"id": order_id, "total": 80}


@tool(approval=lambda amount: amount > 50)
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    refunded.append(order_id)
    return "Refunded."


agent = Agent(tools=[lookup_order, refund], system="You handle refunds. Look an order up first.", name="support")
