"""Takes trees of nodes through a run: resets, updates and reports. Nothing here knows Ignite's engine."""
