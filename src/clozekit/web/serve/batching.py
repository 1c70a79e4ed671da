"""Runs the model on one batch at a time, made of the requests that came in during the last batch.

An idle server answers at once, and batches grow with the load.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

from clozekit.runtime.predictor import Predictor
from clozekit.runtime.rows import Row
from clozekit.web.serve.metrics import Metrics
from clozekit.web.serve.questions import Question, Record

_ROWS_IN_BATCH = 256
"""Requests join a batch up to this size. More would only delay the first of them."""
_BYTES_FOR_PLACE = 10_000
_PAUSE_SECONDS, _MOST_PAUSES = 0.001, 10


class QueueFullError(Exception):
    pass


@dataclass(eq=False)
class Job:
    """One request's rows."""

    question: Question
    rows: list[Row]
    body_bytes: int
    is_abandoned: Callable[[], Awaitable[bool]]
    results: asyncio.Future[list[Record]] = field(default_factory=asyncio.Future)

    @property
    def places(self) -> int:
        """What it takes of the queue. Long texts count for more, so that the limit bounds memory too."""
        return max(len(self.rows), self.body_bytes // _BYTES_FOR_PLACE)


class Batcher:
    """Only the model runs outside the event loop, so the queue needs no lock."""

    def __init__(self, model: Predictor, max_queue: int, metrics: Metrics) -> None:
        self._model, self._max_queue, self._metrics = model, max_queue, metrics
        self._queue: deque[Job] = deque()
        self._places = 0
        self._worker: asyncio.Task[None] | None = None
        # Always the same thread, since each new one would bring a pool of compute threads and its memory.
        self._thread = ThreadPoolExecutor(1, "model")
        metrics.queue.set_function(lambda: self._places)

    async def submit(self, job: Job) -> list[Record]:
        """A result for each row. An empty queue takes any job, so that none is refused for ever."""
        if self._queue and self._places + job.places > self._max_queue:
            raise QueueFullError
        self._queue.append(job)
        self._places += job.places
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        # If the server cancels the request, the worker still has a future to set.
        return await asyncio.shield(job.results)

    async def _work(self) -> None:
        have_waited: set[Job] = set()
        while self._queue:
            wanted = []
            for job in self._next_batch():
                # Under overload clients time out, and work for them would keep the queue full. Asking is
                # slow, so only a job that has waited for another batch is asked.
                if job in have_waited and await job.is_abandoned():
                    job.results.set_result([])
                else:
                    wanted.append(job)
            if wanted:
                await self._run(wanted)
            have_waited = set(self._queue)
            if len(wanted) + len(self._queue) > 1:
                await self._lull()

    async def _lull(self) -> None:
        """Clients that were just answered ask again at once. Without them, batches would be half the size."""
        for _ in range(_MOST_PAUSES):
            waiting = len(self._queue)
            await asyncio.sleep(_PAUSE_SECONDS)
            if len(self._queue) == waiting or self._places >= _ROWS_IN_BATCH:
                return

    def _next_batch(self) -> list[Job]:
        """Takes the oldest job, and those after it that ask the same and fit."""
        batch = [self._queue.popleft()]
        rows, others = len(batch[0].rows), deque[Job]()
        for job in self._queue:
            if job.question == batch[0].question and rows + len(job.rows) <= _ROWS_IN_BATCH:
                batch.append(job)
                rows += len(job.rows)
            else:
                others.append(job)
        self._queue = others
        self._places -= sum(job.places for job in batch)
        return batch

    async def _run(self, batch: list[Job]) -> None:
        """A batch that fails is halved until the job at fault is alone, so that only that one fails."""
        rows = [row for job in batch for row in job.rows]
        try:
            with self._metrics.batch_seconds.time():
                answered = await asyncio.wrap_future(
                    self._thread.submit(batch[0].question.ask, self._model, rows)
                )
            self._metrics.count(answered)
        except Exception as error:
            if len(batch) == 1:
                batch[0].results.set_exception(error)
                return
        else:
            self._metrics.batch_texts.observe(len(rows))
            results = iter(answered)
            for job in batch:
                job.results.set_result(list(islice(results, len(job.rows))))
            return
        # Outside the handler, whose traceback would hold on to the failed batch's memory.
        await self._run(batch[: len(batch) // 2])
        await self._run(batch[len(batch) // 2 :])
