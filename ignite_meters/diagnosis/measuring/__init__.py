"""Measures one rank's steps, host and memory, and puts them in its row of a report."""
