"""The time until the run ends, with the costs that recur."""
