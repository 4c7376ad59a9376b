"""The first steps of a process, which compile, allocate and fill caches."""


class Warmup:
    """Counts them off.

    Attributes:
        left: How many are still to come.
        is_over: Whether the latest step was a real one.
    """

    def __init__(self, steps: int) -> None:
        self.left, self.is_over = steps, steps == 0

    def count(self) -> bool:
        """Count a step, and say whether it is a real one."""
        self.left, self.is_over = max(0, self.left - 1), self.left == 0
        return self.is_over

    def include_next(self) -> None:
        self.left, self.is_over = max(1, self.left), False
