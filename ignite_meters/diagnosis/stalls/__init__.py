"""Names a stall while it lasts: a thread on each rank watches, and the ranks compare notes in their store."""
