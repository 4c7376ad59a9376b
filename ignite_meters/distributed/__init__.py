"""The only code that communicates."""
