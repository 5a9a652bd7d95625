"""Print the answer as it is written."""

from stateloop import Agent, CallStarted, Discard, Run, TextDelta
from stateloop.tools import calculator

for update in Agent(tools=[calculator]).stream("What is 2 to the power of 64?"):
    match update:
        case TextDelta(text):
            print(text, end="", flush=True)
        case Discard():
            print("\n[ignore that]")
        case CallStarted(name=name):
            print(f"\n[{name}]")
        case Run():
            print(f"\n[{update.state}]")
