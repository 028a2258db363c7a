"""What the API offers: turns, approvals, recovery and the registry."""
