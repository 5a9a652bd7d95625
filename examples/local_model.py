"""Any endpoint that speaks the Messages API: `python local_model.py URL MODEL [KEY]`."""

import sys

from anthropic import Anthropic

from stateloop import Agent, Limits
from stateloop.tools import calculator

url, model, key, *_ = [*sys.argv[1:], "unused"]
agent = Agent(model, client=Anthropic(base_url=url, api_key=key), tools=[calculator], limits=Limits(max_tokens=2_000))
print(agent.run("What is 17% of 4820?").output)
