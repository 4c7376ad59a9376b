"""A job on a fake clock, which is also the time of day, whose attempts can be killed and resumed."""

import copy
import shutil
import time
from unittest import mock

from ignite.engine import Events
from ignite.handlers import Checkpoint

from ignite_meters import monitor
from ignite_meters.diagnosis.runlog import writer
from tests.diagnosis.planted import Loader, timed_engine, validate_on

NO_SUCH_PROCESS = 2**22 + 1


class Job:
    """Three epochs of 20 steps of 1 s, a fifth of it for data. A save every 10 takes 2 s, and a validation 5 s."""

    def __init__(self, clock, folder):
        self.clock, self.folder, self.saved = clock, folder, None

    def attempt(self, killed_at=None, restores_monitor=True, start_up=0.0, **options):
        clock, process = self.clock, {**writer.this_process(), "pid": NO_SUCH_PROCESS, "process_started": self.clock()}
        clock.advance(start_up)
        trainer = timed_engine(clock, 0.8)
        evaluator = validate_on(trainer, Events.EPOCH_COMPLETED, clock, 5)
        options = {"tokens": "tokens", "every": 1, "progress_bar": False, "clock": clock, **options}
        run = monitor(trainer, evaluators=evaluator, output_dir=self.folder, **options)
        objects = {"trainer": trainer, **({"run": run} if restores_monitor else {})}
        if self.saved is not None:
            Checkpoint.load_objects(objects, self.saved)
        checkpoint = Checkpoint({"trainer": trainer, "run": run}, self._save)
        trainer.add_event_handler(Events.ITERATION_COMPLETED(every=10), checkpoint)
        checkpoint.n_saved, as_killed = None, self.folder.with_name("as killed")

        @trainer.on(Events.ITERATION_COMPLETED(once=killed_at or 10**9))
        def kill():
            shutil.copytree(self.folder, as_killed)
            trainer.terminate()

        with mock.patch.object(time, "time", clock), mock.patch.object(writer, "this_process", lambda: process):
            trainer.run(Loader(clock, 20, fetch=0.2), max_epochs=3)
        if killed_at:
            shutil.rmtree(self.folder)
            as_killed.rename(self.folder)
        return run

    def _save(self, state, *_):
        self.saved = copy.deepcopy(state)
        self.clock.advance(2)
