"""What can be done to saved runs without the agent's code or an API key."""
