"""One agent as another's tool. The child's approval is given at the root."""

from stateloop import Agent, tool


@tool(approval=True)
def pay(invoice: str) -> str:
    """Pay an invoice."""
    return f"Paid {invoice}."


clerk = Agent(tools=[pay], name="clerk", system="You pay invoices.")
manager = Agent(tools=[clerk.as_tool(description="Have the clerk pay an invoice.")], name="manager")

run = manager.run("See that invoice 12 gets paid.")
for call in run.pending:
    print(f"Approving {call.name}({call.input})")
    manager.runs.approve(run.id, call.id)
print(manager.resume(run.id).output)
