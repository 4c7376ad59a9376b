import copy
import io
import random
import warnings

import pytest
import torch
from ignite.engine import Engine, Events
from torch.nn.parallel import DistributedDataParallel

from ignite_meters import Meters, Stragglers, monitor
from tests.diagnosis.planted import Loader, shares, timed_engine, validate_on
from tests.support.clock import FakeClock
from tests.support.ranks import leaving_together, run_ranks


class TimedLinear(torch.nn.Linear):
    def __init__(self, spend):
        super().__init__(4, 1)
        self.spend = spend

    def forward(self, inputs):
        self.spend()
        return super().forward(inputs)


def catch_up(clock):
    """Move the fake clock as waiting for the slowest rank moves a real one."""
    latest = torch.tensor(clock(), dtype=torch.float64)
    torch.distributed.all_reduce(latest, torch.distributed.ReduceOp.MAX)
    clock.now = latest.item()


def ddp_job(rank, fault, with_model):
    clock, noise = FakeClock(), random.Random(rank)

    def forward_time():
        stall = 0.2 if noise.random() < 0.02 else 0
        clock.advance(0.01 * noise.lognormvariate(0, 0.3) + stall + (0.03 if (fault, rank) == ("forward", 2) else 0))

    model = DistributedDataParallel(TimedLinear(forward_time))

    def step(engine, batch):
        loss = model(batch).sum()
        loss.backward()
        clock.advance(0.005)
        catch_up(clock)
        return {"loss": loss}

    trainer = Engine(step)
    if (fault, rank) == ("handler", 0):
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: clock.advance(0.1))
    run = monitor(trainer, model=model if with_model else None, progress_bar=False, clock=clock)
    named = set()
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: named.add(trainer.state.metrics.get("straggler/rank"))
    )
    trainer.run(Loader(clock, 30, fetch=0.032 if (fault, rank) == ("data", 1) else 0.002, start=0.5), max_epochs=2)
    return run.report().to_dict(), str(run.report()), named


def ddp_jobs(rank):
    faults = [("data", True), ("data", False), ("forward", True), ("forward", False), (None, True), ("handler", True)]
    return {case: ddp_job(rank, *case) for case in faults}


@pytest.fixture(scope="module")
def jobs():
    by_rank = run_ranks(ddp_jobs, 3)
    assert by_rank[0] == by_rank[1] == by_rank[2]
    return by_rank[0]


@pytest.mark.parametrize(
    ("case", "rank", "where"),
    [(("data", True), 1, "for data"), (("data", False), 1, "for data"), (("forward", True), 2, "forward pass")],
)
def test_the_slow_rank_is_named_under_ddp(jobs, case, rank, where):
    report, text, _ = jobs[case]
    assert (report["bottleneck"], report["straggler"]) == ("straggler", rank)
    assert report["metrics"]["straggler/excess"] == pytest.approx(0.03, rel=0.2)
    assert where in report["verdict"]
    assert f"Rank {rank}" in text
    steps = [each["step"] for each in report["ranks"]]
    assert steps == pytest.approx([steps[0]] * 3, rel=0.02)


def test_a_balanced_noisy_job_never_raises_an_alarm(jobs):
    report, _, named = jobs[None, True]
    assert report["straggler"] is None
    assert named <= {None, -1}


def test_without_a_model_the_report_says_what_it_could_not_see(jobs):
    report, text, _ = jobs["forward", False]
    assert report["straggler"] is None
    assert "data wait only" in text
    assert "data wait only" not in jobs["forward", True][1]


def test_a_slow_handler_on_one_rank_is_not_taken_for_compute(jobs):
    report, _, _ = jobs["handler", True]
    assert report["bottleneck"] == "handlers"
    assert "on rank 0" in report["verdict"]


def validation_on_rank_zero(rank):
    clock = FakeClock()
    trainer = timed_engine(clock, lambda _: catch_up(clock) or 0.8)
    evaluators = [validate_on(trainer, Events.EPOCH_COMPLETED, clock, 30)] if rank == 0 else []
    run = monitor(
        trainer, evaluators=evaluators, flops_per_step=1e12, peak_flops=(2e12, 6e12)[rank], every=1, clock=clock
    )
    etas = []
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=25), lambda: etas.append(trainer.state.metrics["eta"]))
    return trainer.run(Loader(clock, 10, fetch=0.2), max_epochs=3).metrics, run.report().to_dict(), etas


def test_validation_on_one_rank_is_left_out_on_all():
    for metrics, report, etas in run_ranks(validation_on_rank_zero, 2):
        assert shares(metrics) == pytest.approx([0.2, 0.8, 0])
        assert (metrics["samples/s"], metrics["mfu"]) == pytest.approx((8, 0.25))
        assert etas == [pytest.approx(35)]
        assert report["validation_seconds"] == pytest.approx(90)
        assert report["slow_steps"] == []
        assert metrics["step/p99"] == pytest.approx(1)
        assert [each["step"] for each in report["ranks"]] == pytest.approx([1, 1])


def plotted_ranks(rank):
    clock = FakeClock()
    trainer = timed_engine(clock, 0.5)
    run = monitor(trainer, progress_bar=False, clock=clock)
    trainer.run(Loader(clock, 8, fetch=0.1 * (1 + rank)))
    if rank == 0:  # On one rank alone, since neither may communicate.
        return [bar.get_height() for bar in run.plot().axes[3].patches][:4], run.report().straggler


def test_the_plot_puts_the_ranks_side_by_side():
    (heights, straggler), _ = run_ranks(plotted_ranks, 2)
    assert heights == pytest.approx([3, 3, 1.2, 1.4], abs=0.01)  # The step, and then warm-up.
    assert straggler == 1


def has_hooks(model):
    return bool(model._forward_hooks or model._forward_pre_hooks)


def test_hooks_go_away_on_detach_and_after_a_run():
    model = torch.nn.Linear(4, 1)
    trainer, meter, hooked = Engine(lambda engine, batch: model(batch)), Stragglers(model), []
    meter.attach(trainer)
    trainer.add_event_handler(Events.ITERATION_STARTED, lambda: hooked.append(has_hooks(model)))
    trainer.run([torch.ones(4)] * 2)
    assert not has_hooks(model)
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=1), lambda: meter.detach(trainer))
    trainer.run([torch.ones(4)] * 2)
    assert hooked == [True, True, True, False]


@pytest.mark.parametrize("leaves_by", ["pop", "end of a run that it joined late"])
def test_hooks_go_away_however_the_meter_leaves(leaves_by):
    model = torch.nn.Linear(4, 1)
    trainer, meters, hooked = Engine(lambda engine, batch: model(batch)), Meters({"slow": Stragglers(model)}), []
    if leaves_by == "pop":
        meters.attach(trainer)
        trainer.add_event_handler(Events.ITERATION_COMPLETED(once=2), lambda: meters.pop("slow"))
    else:
        trainer.add_event_handler(Events.STARTED, lambda: meters.attach(trainer))
    trainer.add_event_handler(Events.ITERATION_STARTED(once=1), lambda: hooked.append(has_hooks(model)))
    trainer.run([torch.ones(4)] * 3)
    assert (hooked, has_hooks(model)) == ([True], False)


def test_a_hooked_model_can_be_saved_copied_and_compiled():
    model, inputs, graphs, results = torch.nn.Sequential(torch.nn.Linear(4, 1)), torch.ones(4), [], []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)

    def step(engine, batch):
        file = io.BytesIO()
        torch.save(model, file)
        file.seek(0)
        results.extend(each(batch) for each in (torch.load(file, weights_only=False), copy.deepcopy(model), compiled))

    trainer = Engine(step)
    Stragglers(model).attach(trainer)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trainer.run([inputs] * 3)
    assert len(results) == 9
    assert all(torch.equal(result, model(inputs)) for result in results)
    assert len(graphs) == 1


def stall_by_turns(rank):
    clock, model = FakeClock(), torch.nn.Linear(1, 1)
    model.register_forward_hook(lambda *_: clock.advance(0.3))
    model.weight.register_hook(lambda _: clock.advance(0.7))

    def batches():
        for iteration in range(60):
            clock.advance(30 * (rank == 1 and iteration == 20))
            yield torch.ones(1, 1)

    def step(engine, batch):
        model(batch).backward()
        torch.distributed.all_reduce(torch.zeros(1))

    trainer = Engine(step)
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=40), lambda: clock.advance(30 * (rank == 0)))
    run = monitor(trainer, model=model, loss=None, every=60, progress_bar=False, clock=clock)
    with leaving_together(clock):
        trainer.run(batches(), epoch_length=60)
    return [(finding.cause, finding.rank) for finding in run.report().findings]


def test_the_step_is_not_blamed_for_waits_that_each_rank_has_caused_once():
    assert run_ranks(stall_by_turns, 2)[0] == [("data", 1)]
