"""The turn: a fold over the journal, a decision, and the loop between them."""
