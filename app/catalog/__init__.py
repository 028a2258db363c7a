"""The registry: backends, tools, agents and keys, as a journal of changes."""
