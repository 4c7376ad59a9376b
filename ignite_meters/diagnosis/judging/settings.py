"""What the user has set already, so that no advice tells them to."""

from typing import NamedTuple


class Settings(NamedTuple):
    has_model: bool = False
    has_optimizer: bool = False
    loader_workers: int | None = None  # None if the loader is no DataLoader.
    has_persistent_workers: bool = False
    pins_memory: bool = False
    cores: int = 1
    threads: int = 1
    is_on_gpu: bool = False
    uses_half_precision: bool = False
    is_compiled: bool = False
    is_fused: bool = False
    accumulation: int = 1
