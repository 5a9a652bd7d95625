"""Run this, then `stateloop approve ticket-7 CALL_ID` in another terminal, then this again."""

from stateloop import Agent, tool


@tool(approval=True)
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    print(f"Paying {amount} for order {order_id}")
    return "Refunded."


agent = Agent(tools=[refund], system="You handle refunds.", name="refunds")

if __name__ == "__main__":
    run = agent.run("Refund 20 on order 7.", run_id="ticket-7")
    print(run.pending or run.output)
