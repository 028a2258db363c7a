"""Runs turns with writes while replicas, Redis and connections fail, and then compares ledger and journals."""
