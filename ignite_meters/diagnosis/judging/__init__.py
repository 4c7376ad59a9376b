"""Turns the ranks' numbers into findings. It is all functions of plain data, and knows no engine, model or clock."""
