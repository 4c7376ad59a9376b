"""How much the meters slow a step that keeps a GPU busy."""

import statistics
import time
from functools import partial

import torch
from ignite.engine import Engine
from torch import nn

from benchmarks.markdown import section
from benchmarks.measure import attach_nothing, interleave, paired_slowdown, time_steps
from benchmarks.workload import PEERS, attach_ours, make_output
from ignite_meters import monitor

TARGET = 0.005
_HELD_TO_TARGET = ('Eight meters, every="auto"', "monitor")
_TRIAL_SECONDS = 3  # Long enough to hold its fair share of reports.


def slowdown(effort, device="cuda", width=4096, batch_size=8192):
    torch.manual_seed(0)
    model = nn.Sequential(*[layer for _ in range(8) for layer in (nn.Linear(width, width), nn.GELU())])
    model.to(device, torch.bfloat16 if device == "cuda" and torch.cuda.is_bf16_supported() else torch.float32)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs = torch.randn(batch_size, width).to(next(model.parameters()))

    def step(engine, batch):
        loss = (model(batch) - batch).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return make_output(loss.detach(), len(batch))

    def time_when_idle():
        inputs[0, 0].item()  # Reading a value waits for all the work that is queued.
        return time.perf_counter()

    def trial(attach, steps):
        trainer = Engine(step)
        attach(trainer)
        return time_steps(trainer, [inputs], steps, time_when_idle)

    contenders = {
        "No meters": attach_nothing,
        "No meters again (the control)": attach_nothing,
        'Eight meters, every="auto"': partial(attach_ours, every="auto"),
        "monitor": partial(monitor, model=model, optimizer=optimizer, tokens="tokens", progress_bar=False),
        "Eight meters, every step": attach_ours,
        **{f"{name}, every step": partial(attach, device=device) for name, attach in PEERS.items()},
    }
    steps = effort.scaled(_TRIAL_SECONDS / trial(attach_nothing, 10))
    samples = interleave({name: partial(trial, attach, steps) for name, attach in contenders.items()}, effort.repeats)
    bare, rows = samples.pop("No meters"), []
    for name, seconds in samples.items():
        mean, margin = paired_slowdown(seconds, bare)
        verdict = "met" if mean + margin < TARGET else "missed" if mean - margin > TARGET else "not resolved"
        title = f"{name} (target of {TARGET:.1%} {verdict})" if name in _HELD_TO_TARGET else name
        rows.append([title, f"{statistics.median(seconds) * 1e3:.2f}", f"{mean:+.2%} ± {margin:.2%}"])
    hardware = torch.cuda.get_device_name() if inputs.is_cuda else device
    explanation = (
        f"Eight live meters, fed tensors on the device ({hardware}) by a training step of eight {width}-wide layers "
        f"on batches of {batch_size}."
    )
    return section("A GPU-bound step", explanation, ["", "Step, ms", "Slowdown, with its 95% interval"], rows)
