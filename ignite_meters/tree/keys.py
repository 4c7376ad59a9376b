"""The keys that results are published under."""

import re
from typing import Any

import torch


def snake_case(class_name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", class_name).lower()


def join(prefix: str, name: str) -> str:
    return f"{prefix}/{name}" if prefix and name else prefix or name


def by_key(name: str, result: Any) -> dict[str, Any]:
    """Flatten a value, a dict of them, or None for no data."""
    if not isinstance(result, dict):
        return {} if result is None else {name: _unwrapped(result)}
    values = {join(name, key): value for key, value in result.items()} if name else result
    for value in values.values():
        if type(value) is not float:
            return {key: _unwrapped(value) for key, value in values.items()}
    return values


def _unwrapped(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) and not value.ndim else value
