"""What teams declare: backends, tools, agents, keys and model endpoints."""
