"""Ignite's events and usages in, ``state.metrics`` out."""
