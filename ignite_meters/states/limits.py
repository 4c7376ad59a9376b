"""Bounds set far above real use, so that a mistake is refused before it fills the memory."""

MAX_WINDOW = 10_000_000
MAX_WINDOW_ELEMENTS = 100_000_000
MAX_ELEMENTS = 1_000_000
MAX_KEYS = 10_000
MAX_DEPTH = 16
