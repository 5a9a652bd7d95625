"""The SDK's own tools, and one of the API's server tools, unchanged."""

from anthropic import beta_tool
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool

from stateloop import Agent


@beta_tool
def to_fahrenheit(celsius: float) -> str:
    """Convert a temperature."""
    return str(celsius * 9 / 5 + 32)


web_search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}
agent = Agent(tools=[to_fahrenheit, BetaLocalFilesystemMemoryTool(), web_search])
print(agent.run("How warm is Oslo today, in Fahrenheit? Remember that I prefer that unit.").output)
