"""A support desk with phases, for the tests of phases, data and hooks."""

from stateloop import Agent, Exit, Phase
from stateloop.testing import ScriptedModel, call

VERIFY = call("verify", code="good")
WRONG = call("verify", code="bad")
REFUND = call("refund", amount=5)


def move(phase):
    return call("move_to", phase=phase)


class Desk:
    """`effects` lists the tools that have run."""

    def __init__(self):
        self.effects = []

    def lookup(self) -> str:
        """Look an order up."""
        self.effects.append("lookup")
        return "found"

    def verify(self, code: str) -> bool:
        """Check a customer's code."""
        self.effects.append("verify")
        if code == "crash":
            raise ValueError("no such code")
        return code == "good"

    def refund(self, amount: int) -> str:
        """Refund the order."""
        self.effects.append("refund")
        return f"refunded {amount}"

    def phases(self, when=lambda result: result is True, approval=False, refund=None, **resolve):
        verified = Exit("resolve", after=self.verify, when=when, approval=approval)
        return [
            Phase("identify", "Find out who is asking.", tools=[self.verify], exits=[verified, "close"]),
            Phase(
                "resolve",
                "Put it right.",
                tools=[refund or self.refund],
                exits=[Exit("close", after="refund")],
                **resolve,
            ),
            Phase("close", "Sum up.", final=True),
        ]

    def agent(self, *steps, **options):
        script = steps[0] if len(steps) == 1 and callable(steps[0]) else steps
        return Agent(**{"tools": [self.lookup], "phases": self.phases(), "client": ScriptedModel(script)} | options)
