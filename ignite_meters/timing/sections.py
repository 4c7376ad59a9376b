"""What a run can be doing: a stage of its loop, and in that stage perhaps something with a name of its own."""

from typing import TypeAlias

Section: TypeAlias = tuple[str, str]  # A stage, and a label or "".

# The stages outside the steps.
BEFORE_RUN, BETWEEN_EPOCHS, AFTER_RUN = "before run", "between epochs", "after run"
# Those between two steps. The handlers of a step that has ended delay the next one, and count with it.
AFTER_STEP, LOADER_START, DATA, BEFORE_STEP = "after step", "loader start", "data", "before step"
# Those of a step. Without hooks on the model and the optimizer, all of it is the first.
STEP, FORWARD, AFTER_FORWARD, BACKWARD = "step", "forward", "after forward", "backward"
EXCHANGE = "exchange"  # From the last gradient to the end of the backward pass, which DDP spends on its all-reduce.
AFTER_BACKWARD, OPTIMIZER, AFTER_OPTIMIZER = "after backward", "optimizer", "after optimizer"
# What one meter books time under, in place of the stage that it was in.
WARM_UP, PAUSED = "warm-up", "paused"

OUTSIDE = (BEFORE_RUN, AFTER_RUN)
IN_STEP = (STEP, FORWARD, AFTER_FORWARD, BACKWARD, EXCHANGE, AFTER_BACKWARD, OPTIMIZER, AFTER_OPTIMIZER)

# The labels. The last two are followed by a name.
METERS, WAITING, CHECKPOINT, VALIDATION = "meters", "waiting", "checkpoint", "validation"
HANDLER, SECTION = "handler:", "section:"
