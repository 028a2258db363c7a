"""A stand-in for a model: keyword rules choose the calls, and the answers are put together from their results."""
