"""The public meters, each a thin Ignite face on a node."""
