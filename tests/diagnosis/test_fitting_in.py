"""``monitor`` in trainers that were not written for it."""

import contextlib
import io
import logging
import re
import warnings
from types import MappingProxyType, SimpleNamespace

import ignite.metrics
import pytest
import torch
from ignite.engine import Engine, Events
from ignite.handlers import ProgressBar

from ignite_meters import Mean, RunningAverage, from_batch, monitor
from ignite_meters.diagnosis.showing import bar
from tests.diagnosis.planted import Loader, timed_engine
from tests.support.clock import FakeClock
from tests.support.engines import record
from tests.support.ranks import run_ranks
from tests.support.terminal import Terminal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def watch(clock, output=None, **options):
    trainer = timed_engine(clock, output=output)
    return trainer, monitor(trainer, clock=clock, **{"progress_bar": False, **options})


def losses(metrics):
    return {key: value for key, value in metrics.items() if f"{key}/nonfinite" in metrics}


@pytest.mark.parametrize(
    ("output", "options", "expected"),
    [
        ({"batch loss": 2.0, "accuracy": 1.0}, {}, {"loss": 2}),
        ({"Train_LOSS": torch.tensor(2.0), "losses": torch.ones(3), "loss_fn": "mse"}, {}, {"loss": 2}),
        ({"g_loss": 1.0, "d_loss": 3.0}, {}, {"g_loss": 1, "d_loss": 3}),
        ({"losses": {"box": 1.0, "class": 3.0}}, {}, {"losses/box": 1, "losses/class": 3}),
        ({"loss": 1.0, "aux_loss": 3.0}, {}, {"loss": 1}),
        ({"errD": 1.0, "errG": 3.0}, {"loss": ["errD", "errG"]}, {"errD": 1, "errG": 3}),
        ({"errD": 1.0, "errG": 3.0}, {"loss": ["errG"]}, {"loss": 3}),
    ],
)
def test_the_losses_are_found_published_and_shown(clock, recwarn, output, options, expected):
    trainer, run = watch(clock, lambda _: output, progress_bar=True, **options)
    seen = record(trainer)
    with contextlib.redirect_stderr(Terminal()) as terminal:
        trainer.run(Loader(clock, 5), max_epochs=2)
    assert [losses(each) for each in seen] == [pytest.approx(expected)] * 10
    for name, value in expected.items():
        assert f"{name} {value}.000" in terminal.screen()[-1]
        assert re.search(f"Loss .*{name.removeprefix('loss')} {value}", str(run.report()))
    assert not recwarn


def gan_output(at):
    return {"d_loss": 3.0, **({"g_loss": 1.0} if at % 5 == 0 else {})}


def test_a_loss_that_comes_late_joins_the_first_and_both_resume(clock):
    trainer, run = watch(clock, gan_output)
    metrics = trainer.run(Loader(clock, 12)).metrics
    assert losses(metrics) == pytest.approx({"d_loss": 3, "g_loss": 1})
    resumed, resumed_run = watch(clock, lambda _: {"d_loss": 3.0})
    resumed_run.load_state_dict(run.state_dict())
    assert losses(resumed.run(Loader(clock, 2)).metrics) == pytest.approx({"d_loss": 3, "g_loss": 1})


def losses_of_the_last_stage(rank):
    clock = FakeClock()
    trainer, _ = watch(clock, lambda _: {"a_loss": 1.0, "b_loss": 2.0} if rank else None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return losses(trainer.run(Loader(clock, 30)).metrics), [str(each.message) for each in caught]


def test_ranks_without_an_output_get_the_losses_of_the_others():
    assert run_ranks(losses_of_the_last_stage, 2) == [(pytest.approx({"a_loss": 1, "b_loss": 2}), [])] * 2


@pytest.mark.parametrize("first_boxes", [41, 16])
def test_a_batch_that_cannot_be_counted_costs_one_warning_and_then_nothing(clock, first_boxes):
    class Batch(dict):
        looks = 0

        def values(self):
            Batch.looks += 1
            return super().values()

    batches = [Batch(images=torch.ones(16, 3), boxes=torch.ones(boxes, 6)) for boxes in [first_boxes] + [41] * 30]
    trainer, run = watch(clock)
    with pytest.warns(UserWarning, match="samples=") as caught:
        metrics = trainer.run(batches).metrics
    assert (len(caught), Batch.looks) == (1, 1 + (first_boxes == 16))
    assert "samples/s" not in metrics
    assert run.report().to_dict()["samples"] is None


def test_samples_are_selected_or_left_out_and_the_totals_include_the_warm_up(clock):
    (trainer, run), (other, _) = (
        watch(clock, samples=from_batch(lambda x: x.shape[1]), tokens="tokens"),
        watch(clock, samples=None),
    )
    assert trainer.run([torch.ones(35, 4)] * 10, max_epochs=3).metrics["samples/s"] == 4
    assert [run.report().to_dict()[unit] for unit in ("samples", "tokens")] == [120, 3000]
    assert "120 samples and 3,000 tokens in all" in " ".join(str(run.report()).split())
    assert "samples/s" not in other.run([object()] * 5).metrics


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    "attach",
    [
        lambda trainer: ignite.metrics.RunningAverage(output_transform=lambda _: 7.0).attach(trainer, "loss"),
        lambda trainer: ignite.metrics.Average(lambda _: 7.0).attach(trainer, "loss"),
        lambda trainer: RunningAverage(lambda _: 7.0).attach(trainer, "loss"),
        lambda trainer: Mean(lambda _: 7.0).attach(trainer, "loss", every=3),
    ],
)
def test_another_metrics_key_is_left_to_it(clock, attach, is_first):
    trainer = timed_engine(clock)
    is_first and attach(trainer)
    run = monitor(trainer, progress_bar=False, clock=clock)
    is_first or attach(trainer)
    seen = record(trainer, "loss")
    assert trainer.run(Loader(clock, 5), max_epochs=2).metrics["loss"] == pytest.approx(7)
    assert {round(each) for each in seen if each is not None} == {7}
    assert run.report().to_dict()["metrics"]["loss"] == pytest.approx(2)


@pytest.mark.parametrize("assigns", [True, False])
def test_a_key_that_the_step_writes_is_left_to_it(assigns):
    def step(engine, batch):
        engine.state.metrics = {} if assigns else engine.state.metrics
        engine.state.metrics["loss"] = 7.0
        return 2.0

    trainer = Engine(step)
    monitor(trainer, progress_bar=False, every=2)
    seen = record(trainer, "loss")
    assert (trainer.run([[1]] * 4, max_epochs=2).metrics["loss"], set(seen)) == (7, {7})


def test_values_that_an_earlier_monitor_has_left_are_replaced(clock):
    trainer, first = watch(clock)
    trainer.run(Loader(clock, 4))
    first.detach(trainer)
    monitor(trainer, loss="tokens", progress_bar=False, clock=clock)
    assert trainer.run(Loader(clock, 4)).metrics["loss"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("publish", "expected"),
    [(False, {}), ("loss", {"loss": 2}), (["samples/s", "total/samples"], {"samples/s": 4, "total/samples": 20})],
)
def test_publish_chooses_the_keys_and_the_report_has_them_all(clock, publish, expected):
    trainer, run = watch(clock, publish=publish)
    assert trainer.run(Loader(clock, 5)).metrics == pytest.approx(expected)
    assert {"loss", "eta", "step/p50"} <= run.report().to_dict()["metrics"].keys()


def test_a_key_that_there_is_not_gets_a_warning(clock):
    trainer, _ = watch(clock, publish=["lost", "loss", "memory"])
    with pytest.warns(UserWarning, match=r"no \['lost', 'memory'\].*publish=.*'samples/s'"):
        trainer.run(Loader(clock, 3))


@pytest.mark.parametrize("options", [{"publish": 3}, {"publish": None}, {"loss": ["a", len]}, {"samples": 1.5}])
def test_bad_arguments_are_refused_and_leave_the_engine_alone(clock, options):
    trainer = timed_engine(clock)
    with pytest.raises(TypeError, match=f"monitor: .*{next(iter(options))}"):
        monitor(trainer, **options)
    assert trainer.run([0]).metrics == {}


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(bar, "_REDRAW_SECONDS", 0)
    return Terminal()


def test_prints_and_log_records_get_lines_of_their_own(clock, terminal):
    trainer, _ = watch(clock, progress_bar=True)
    logger = logging.Logger("user")
    logger.addHandler(logging.StreamHandler(terminal))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=2), lambda: print("printed", "twice", sep="\n"))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=4), lambda: logger.warning("logged"))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=5), lambda: print("un", end=""))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=7), lambda: print("broken"))
    with contextlib.redirect_stderr(terminal), contextlib.redirect_stdout(terminal):
        trainer.run(Loader(clock, 9))
    *own, last = terminal.screen()
    assert own == ["printed", "twice", "logged", "unbroken"]
    assert last.startswith("Epoch 1/1 9/9 |")
    assert "Epoch 1/1 8/9" in terminal.getvalue()
    assert "write" not in vars(terminal)


def test_the_users_own_bar_looks_as_it_does_alone(clock, terminal):
    def show(is_monitored):
        trainer, stream = timed_engine(clock), Terminal()
        ProgressBar(persist=True, bar_format="{desc} {n}/{total}", mininterval=0).attach(trainer)
        is_monitored and monitor(trainer, clock=clock)
        with contextlib.redirect_stderr(stream):
            trainer.run(Loader(clock, 5), max_epochs=2)
        return stream.screen()

    alone, beside = show(False), show(True)
    assert [line for line in beside if "samples/s" not in line] == alone
    assert [line[:15] for line in beside if "samples/s" in line] == ["Epoch 1/2 5/5 |", "Epoch 2/2 5/5 |"]


def test_the_report_prints_to_ascii_and_fits_80_columns(clock, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    trainer = timed_engine(clock, 0.0005)
    run = monitor(trainer, progress_bar=False, clock=clock)

    @trainer.on(Events.ITERATION_COMPLETED)
    def work():
        with run.section("größe\x1b[2J"):
            clock.advance(0.0004)

    trainer.run(Loader(clock, 20))
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)) as stream:
        print(run.report())
    text = stream.buffer.getvalue().decode()
    assert "900 us" in text and r"gr\xf6\xdfe\x1b[2J" in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_handler_that_rounds_the_metrics_takes_no_key_away(clock):
    trainer, _ = watch(clock, lambda at: {"loss": float(at)})
    metrics = trainer.state.metrics
    trainer.add_event_handler(
        Events.EPOCH_COMPLETED, lambda: metrics.update({k: round(v, 3) for k, v in metrics.items()})
    )
    seen = record(trainer, "loss", Events.EPOCH_COMPLETED)
    trainer.run(Loader(clock, 3), max_epochs=3)
    assert seen == [2.013, 3.559, 5.135]


def test_a_plain_loss_that_comes_late_takes_the_place_of_a_found_one(clock):
    trainer, _ = watch(clock, lambda at: {"aux_loss": 9.0, **({} if at % 2 else {"loss": 1.0})})
    assert losses(trainer.run(Loader(clock, 6)).metrics) == pytest.approx({"loss": 1})


@pytest.mark.parametrize("is_member", [True, False])
def test_a_found_loss_that_another_meter_has_leaves_the_others_their_names(clock, is_member):
    trainer, run = watch(clock, lambda _: {"g_loss": 1.0, "d_loss": 3.0})
    meter = Mean(lambda _: 7.0)
    run.add("g_loss", meter) if is_member else meter.attach(trainer, "g_loss")
    metrics = trainer.run(Loader(clock, 4)).metrics
    assert (metrics["g_loss"], metrics["d_loss"], "loss" in metrics) == (7, pytest.approx(3), False)


def test_a_loss_of_the_users_own_is_shown_beside_a_stdout_that_only_writes(clock):
    trainer, run = watch(clock, loss=None, progress_bar=True)
    run.add("loss", Mean())
    with contextlib.redirect_stderr(Terminal()) as terminal, contextlib.redirect_stdout(SimpleNamespace(write=len)):
        trainer.run(Loader(clock, 4))
    assert "loss 2.000" in terminal.screen()[-1]


def test_a_loss_that_stops_being_a_number_is_not_published_for_ever(clock):
    trainer, run = watch(clock, lambda at: {"loss": 1.0 if at < 3 else torch.ones(3)})
    with pytest.warns(UserWarning, match="loss=") as caught:
        assert "loss" not in trainer.run(Loader(clock, 30)).metrics
    assert (len(caught), "leaves out the loss" in str(run.report())) == (1, True)


def test_an_interrupted_run_leaves_the_terminal_alone(clock, terminal):
    trainer, _ = watch(clock, progress_bar=True)
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=2), trainer.interrupt)
    with contextlib.redirect_stderr(terminal):
        trainer.run(Loader(clock, 4))
        assert "write" not in vars(terminal)
        trainer.run()
    assert terminal.screen()[-1].startswith("Epoch 1/1 4/4")


@pytest.mark.parametrize("is_new", [True, False], ids=["a new dict", "the same dict"])
@pytest.mark.parametrize("names", [["train_loss"], ["g_loss", "d_loss"]], ids=str)
def test_a_step_that_returns_its_metrics_does_not_feed_the_monitor_its_own(clock, names, is_new):
    def step(engine, batch):
        clock.advance(0.01)
        engine.state.metrics = {} if is_new else engine.state.metrics
        engine.state.metrics.update(dict.fromkeys(names, 1.0 if engine.state.iteration < 5 else 3.0))
        return engine.state.metrics

    trainer = Engine(step)
    run = monitor(trainer, progress_bar=False, clock=clock)
    trainer.run([[1]] * 600)
    expected = dict.fromkeys(names if len(names) > 1 else ["loss"], 3)
    assert losses(run.report().to_dict()["metrics"]) == pytest.approx(expected, rel=1e-4)


def test_an_output_may_have_a_count_of_nonfinite_losses(clock):
    trainer, _ = watch(clock, lambda _: {"g_loss": 1.0, "d_loss": 3.0, "g_loss/nonfinite": 0})
    assert losses(trainer.run(Loader(clock, 4)).metrics) == pytest.approx({"g_loss": 1, "d_loss": 3})


@pytest.mark.parametrize("metrics", [None, torch.ones(2), MappingProxyType({})], ids=lambda each: type(each).__name__)
def test_metrics_that_are_no_dict_cost_one_warning(clock, metrics):
    trainer, run = watch(clock, lambda _: setattr(trainer.state, "metrics", metrics) or 2.0)
    with pytest.warns(UserWarning, match="state.metrics") as caught:
        for _ in range(2):
            assert trainer.run(Loader(clock, 4), max_epochs=2).iteration == 8
    assert (len(caught), run.report().to_dict()["metrics"]["loss"]) == (1, pytest.approx(2))


@pytest.mark.parametrize("every", [1, 3])
def test_a_key_that_a_later_handler_writes_on_each_step_is_left_to_it(clock, every):
    trainer, _ = watch(clock, every=every)
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: trainer.state.metrics.update(loss=torch.tensor(7.0)))
    seen = record(trainer, "loss", Events.EPOCH_COMPLETED)
    with pytest.warns(UserWarning, match="'loss'.*publish=") as caught:
        trainer.run(Loader(clock, 10), max_epochs=2)
    assert (seen, len(caught)) == ([7, 7], 1)


@pytest.mark.parametrize("restyle", [int, "{:.1f}".format, torch.tensor, lambda value: round(value, 2)])
def test_a_handler_that_restyles_the_metrics_on_each_step_takes_no_key_away(clock, restyle):
    trainer, _ = watch(clock, lambda at: {"loss": float(at)}, every=1)
    metrics = trainer.state.metrics
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: metrics.update({key: restyle(value) for key, value in metrics.items()})
    )
    assert trainer.run(Loader(clock, 9)).metrics["loss"] == pytest.approx(5.135, abs=1e-3)


def test_a_loss_that_is_no_longer_given_is_said_to_be_old(clock):
    trainer, _ = watch(clock, lambda at: {"loss": 1.0} if at < 5 else {"error": 1.0})
    with pytest.warns(UserWarning, match="'loss' has given nothing for 200 steps") as caught:
        trainer.run(Loader(clock, 450))
    assert len(caught) == 1


def test_a_bare_output_is_not_taken_for_each_of_several_losses(clock):
    trainer, _ = watch(clock, lambda _: 2.0, loss=["errD", "errG"])
    with pytest.warns(UserWarning, match="loss="):
        assert not {"errD", "errG"} & trainer.run(Loader(clock, 4)).metrics.keys()


def one_rank_cannot_count(rank):
    clock = FakeClock()
    trainer, run = watch(clock)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        metrics = trainer.run([{"images": torch.ones(4, 3), "boxes": torch.ones(4 + rank, 6)}] * 30).metrics
    return metrics.get("samples/s"), run.report().to_dict()["samples"], sum("samples=" in str(w) for w in caught)


def test_samples_that_one_rank_cannot_count_are_not_given_by_half():
    (*first, _), second = run_ranks(one_rank_cannot_count, 2)
    assert (first, second) == ([None, None], (None, None, 1))
