"""What the process is told at its start."""
