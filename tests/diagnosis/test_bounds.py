"""``monitor`` takes no more room on a long run, and little on many ranks."""

import pickle

from benchmarks.messages import monitored, simulate
from ignite_meters import monitor
from tests.diagnosis.planted import Loader, timed_engine


def test_a_run_ten_times_as_long_holds_no_more(clock):
    def held_after(steps):
        trainer = timed_engine(clock, lambda iteration: 1 + iteration % 7 / 8, handlers=0.25)
        run = monitor(trainer, every=steps // 512, progress_bar=False, clock=clock)
        trainer.run(Loader(clock, steps))
        return len(pickle.dumps(run))

    assert held_after(10_240) < 1.2 * held_after(1024)


def test_the_message_is_under_a_kibibyte_for_each_of_1024_ranks():
    (short, _), (long, report) = (simulate(monitored(steps), 1024) for steps in (40, 400))
    assert long < 1.01 * short < 1024 * 1024
    assert report()[0]["straggler/rank"] == -1
