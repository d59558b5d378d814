"""Rolls a large source up in a child process while this one loads what is ready, which keeps two cores busy."""

import multiprocessing
from collections.abc import Iterator
from multiprocessing.connection import Connection

from profdb.db.columns import Batch
from profdb.db.errors import InputError, ProfdbError
from profdb.ingest.pipeline.staged import Staged
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.workers import WORKER_DIED, can_fork, serve
from profdb.ingest.rollup import roll_up

FROM_SLICES = 100_000


def is_worthwhile(recording: Recording) -> bool:
    slices = sum(map(len, recording.start_samples)) * Recording.SAMPLE_EVERY
    return recording.jobs > 1 and slices >= FROM_SLICES and can_fork()


class Overlapped:
    """The batches of a roll-up as they are written. At their end, `staged` has the final facts and problems."""

    def __init__(self, recording: Recording, staged: Staged) -> None:
        self._output = recording.output
        self._staged = staged
        context = multiprocessing.get_context("fork")
        self._news, theirs = context.Pipe(duplex=False)
        parent = multiprocessing.current_process().pid
        self._child = context.Process(target=_work, args=(recording, theirs, parent), daemon=True)
        self._child.start()
        theirs.close()

    def __iter__(self) -> Iterator[Batch]:
        yield from self._output
        while True:
            try:
                news = self._news.recv()
            except EOFError:
                raise ProfdbError(WORKER_DIED) from None
            if isinstance(news, BaseException):
                raise news
            if not isinstance(news, int):
                self._staged.facts, self._staged.problems = news
                return
            yield self._output.read_at(news)

    def clear(self) -> None:
        self._child.kill()
        self._child.join()
        self._news.close()
        self._output.clear()


def _work(recording: Recording, news: Connection, parent: int) -> None:
    serve(parent)
    recording.output.on_append = news.send
    try:
        roll_up(recording)
    except (InputError, OSError, MemoryError) as error:
        news.send(error)
    else:
        news.send((recording.facts, list(recording.problems.found.values())))
