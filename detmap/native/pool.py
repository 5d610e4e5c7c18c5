"""The threads behind `parallel_map`.

The thread that asks for a job works on it too. Others are woken, or started, one by one as long
as tasks are waiting, so a short job does not pay for every core of a large machine. A task may
ask for a job of its own, which idle threads then share.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import Any

INTERRUPTED = -1  # the index under which an interrupt is kept, so that it is raised first

_enclosing: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("jobs", default=())


class Job:
    """The tasks `work(0)` to `work(count - 1)`, which start in that order."""

    def __init__(self, work: Callable[[int], Any], count: int) -> None:
        self.results: list[Any] = [None] * count
        self.errors: dict[int, BaseException] = {}
        self.started = self.running = 0
        self.key = object()  # the job itself in its own context would be a reference cycle
        self.enclosing = _enclosing.get()  # the keys of the jobs in whose tasks this one was made
        self._work, self._context = work, contextvars.copy_context()
        self._context.run(_enclosing.set, (*self.enclosing, self.key))

    @property
    def has_tasks(self) -> bool:
        return self.started < len(self.results) and not self.errors

    def run_task(self, index: int) -> None:
        try:
            self.results[index] = self._context.copy().run(self._work, index)
        except Exception as error:
            self.errors[index] = error


class Pool:
    """Up to `size` threads, counting the one that calls `run`."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._jobs: list[Job] = []
        self._workers: list[threading.Thread] = []
        self._idle_workers, self._is_closed = 0, False
        self._lock = threading.RLock()
        self._wake_worker = threading.Condition(self._lock)
        self._wake_callers = threading.Condition(self._lock)

    def run(self, job: Job) -> list[Any]:
        """The job's results. While its last tasks run, the caller helps with jobs inside them."""
        with self._lock:
            self._jobs.append(job)
            self._wake_callers.notify_all()
        try:
            while task := self._task_within(job):
                self._run_task(*task)
        except BaseException as interrupt:
            self._interrupt(interrupt)
            raise
        finally:
            with self._lock:
                self._jobs.remove(job)
        if job.errors:
            raise job.errors[min(job.errors)]
        return job.results

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._wake_worker.notify_all()
        for worker in self._workers:
            worker.join()

    def _task_within(self, job: Job) -> tuple[Job, int] | None:
        with self._lock:
            if job.has_tasks:
                return self._start_task(job)
            while job.running:
                for other in self._jobs:
                    if other.has_tasks and job.key in other.enclosing:
                        return self._start_task(other)
                self._wake_callers.wait()
            return None

    def _any_task(self) -> tuple[Job, int] | None:
        with self._lock:
            while not self._is_closed:
                if job := next((job for job in self._jobs if job.has_tasks), None):
                    return self._start_task(job)
                self._idle_workers += 1
                self._wake_worker.wait()
            return None

    def _start_task(self, job: Job) -> tuple[Job, int]:
        job.started += 1
        job.running += 1
        if job.has_tasks or any(other.has_tasks for other in self._jobs):
            self._call_for_help()
        return job, job.started - 1

    def _call_for_help(self) -> None:
        if self._idle_workers:
            self._idle_workers -= 1
            self._wake_worker.notify()
        elif len(self._workers) + 1 < self.size and not self._is_closed:
            worker = threading.Thread(target=self._work, name="detmap", daemon=True)
            with contextlib.suppress(RuntimeError):  # at a limit on threads, the rest must do
                worker.start()
                self._workers.append(worker)

    def _work(self) -> None:
        while task := self._any_task():
            with contextlib.suppress(BaseException):  # the job's caller raises it
                self._run_task(*task)
            del task  # or an idle thread would keep the job's arrays alive

    def _run_task(self, job: Job, index: int) -> None:
        try:
            job.run_task(index)
        except BaseException as interrupt:
            self._interrupt(interrupt)
            raise
        finally:
            with self._lock:
                job.running -= 1
                if not job.running and not job.has_tasks:
                    self._wake_callers.notify_all()

    def _interrupt(self, interrupt: BaseException) -> None:
        """Ctrl-C reaches one thread, and must stop the jobs of all."""
        with self._lock:
            for job in self._jobs:
                job.errors[INTERRUPTED] = interrupt
