"""Checks against a live model. They cost money, so only `scripts/live-check` runs them."""
