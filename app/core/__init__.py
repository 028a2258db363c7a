"""Entries, definitions, errors and ports. Nothing here does I/O."""
