"""Running independent jobs in this process, in worker processes or on an executor."""

import contextlib
import functools
import io
import itertools
import multiprocessing
import os
import pickle
import platform
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import replace
from typing import Any

import gymnasium as gym
from joblib.externals import loky
from threadpoolctl import threadpool_limits

from rlbook.core.environment.copying import EnvPickler, pickle_with_envs
from rlbook.core.thread_warnings import ignore_warnings, record_warnings

_SINGLE_THREAD_VARIABLES = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
_POLL_TIMEOUT_SECONDS = 0.2  # On Windows, Ctrl-C cannot interrupt a wait without a timeout.
_IDLE_TIMEOUT_SECONDS = 60  # A worker exits after this time if its caller was killed.

Job = Callable[[], Any]
Results = Generator[tuple[int, Any], None, None]


class JobImportError(ImportError):
    """A job refers to code that the worker process cannot import."""


def copy_job(job: Any) -> Any:
    """Copy `job` as a worker process would receive it, the variables of its closures included.

    Raises:
        TypeError: If `job` refers to an object that cannot be pickled.
    """
    file, classes = io.BytesIO(), list[type]()

    class Pickler(EnvPickler):
        def persistent_id(self, value: Any) -> int | None:
            # Unpickling a notebook's class in the notebook would replace the class's methods.
            if not isinstance(value, type):
                return None
            classes.append(value)
            return len(classes) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> type:
            return classes[index]

    try:
        Pickler(file).dump(job)
        file.seek(0)
        return Unpickler(file).load()
    except Exception as error:
        raise TypeError(
            "Each run needs its own copy of the agent, the environment and the callbacks, but "
            f"an object that they refer to cannot be copied ({error}). Create it inside the "
            "function that makes the agent or the environment."
        ) from error


def run_jobs(jobs: Iterable[Job], workers: int | None, executor: Executor | None) -> Results:
    """Run each job once, on a copy of itself and on one thread.

    Closing the generator kills the worker processes and cancels the executor's pending jobs.

    Args:
        jobs: Functions without arguments. The next one is read only when a worker is free.
        workers: Maximum number of concurrent jobs. Without an executor, 1 means this process and
            None means one worker process per core. With an executor, None means no limit.
        executor: An executor to use instead of new worker processes.

    Yields:
        The index of each job, in order of completion, with its result or its exception.
    """
    _allow_child_processes()
    with threadpool_limits(1):  # Floating-point sums depend on the number of threads.
        if executor is not None:
            yield from _submit_jobs(jobs, workers, executor.submit)
        elif workers == 1:
            yield from ((index, capture_error(copy_job(job))) for index, job in enumerate(jobs))
        else:
            with contextlib.closing(_IsolatedWorkers()) as pool:
                yield from _submit_jobs(jobs, workers or loky.cpu_count(), pool.submit, not workers)


def capture_error(function: Job) -> Any:
    """Return the result of `function()`, or its exception with the traceback as a note."""
    try:
        return function()
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        return error.with_traceback(None)  # The frames would keep a whole agent in memory.
    except SystemExit as error:
        return RuntimeError(f"The run called sys.exit({error.code!r}).")


class _IsolatedWorkers:
    """One loky executor per process, since a crash fails every job of the executor it occurs in."""

    def __init__(self) -> None:
        self._last_futures: dict[loky.ProcessPoolExecutor, Future] = {}

    def submit(self, *call: Any) -> Future:
        for executor, future in self._last_futures.items():
            if future.done():
                with contextlib.suppress(loky.BrokenProcessPool):
                    self._last_futures[executor] = future = executor.submit(*call)
                    return future
        executor = loky.ProcessPoolExecutor(
            1, timeout=_IDLE_TIMEOUT_SECONDS, env=_SINGLE_THREAD_VARIABLES
        )
        self._last_futures[executor] = future = executor.submit(*call)
        return future

    def close(self) -> None:
        for executor in self._last_futures:
            executor.shutdown(kill_workers=True)


def _submit_jobs(
    jobs: Iterable[Job],
    max_running: int | None,
    submit: Callable[..., Future],
    run_unimportable_here: bool = False,
) -> Results:
    pending, running = enumerate(jobs), dict[Future, tuple[int, Job]]()
    run_remotely = functools.partial(_run_job_in_worker, _get_process_id(), _pickle_env_specs())
    try:
        while True:
            for index, job in itertools.islice(pending, max_running and max_running - len(running)):
                running[submit(run_remotely, pickle_with_envs(job))] = index, job
            if not running:
                return
            wait(running, _POLL_TIMEOUT_SECONDS, FIRST_COMPLETED)
            for future in [future for future in running if future.done()]:
                (index, job), result = running.pop(future), _receive_result(future)
                if run_unimportable_here and isinstance(result, JobImportError):
                    result = capture_error(copy_job(job))
                yield index, result
    finally:
        for future in running:
            future.cancel()


def _receive_result(future: Future) -> Any:
    if isinstance(reply := capture_error(future.result), Exception):
        return reply
    result, caught_warnings = reply
    for message, category in caught_warnings:
        warnings.warn(message, category, stacklevel=5)
    return result


def _run_job_in_worker(
    caller_id: tuple[str, int], pickled_specs: dict[str, bytes], pickled_job: bytes
) -> tuple[Any, list[tuple[str, type[Warning]]]]:
    """Return the job's result or exception, and the warnings for the caller to issue."""
    try:
        job = pickle.loads(pickled_job)
    except (ImportError, AttributeError) as error:
        return JobImportError(f"A worker process cannot import the run's code: {error}"), []
    if _get_process_id() == caller_id:  # A thread shares the caller's registry and warnings.
        return capture_error(job), []
    _allow_child_processes()
    with (
        threadpool_limits(1),
        record_warnings() as caught_warnings,
        # A package that registers environments on import repeats the caller's entries.
        ignore_warnings(".*Overriding environment"),
    ):
        gym.registry.update(_unpickle_env_specs(pickled_specs))
        result = capture_error(job)
    if isinstance(result, Exception):
        try:
            pickle.loads(pickle.dumps(result))
        except Exception:  # An exception that cannot be unpickled would break the executor.
            result = RuntimeError("".join(traceback.format_exception(result)))
    return result, caught_warnings


def _get_process_id() -> tuple[str, int]:
    return platform.node(), os.getpid()


def _allow_child_processes() -> None:
    # Dask's workers are daemonic, and multiprocessing forbids a daemonic process to have children.
    # The parent keeps its own copy of the flag, so it still terminates the worker on exit.
    multiprocessing.current_process().daemon = False


def _pickle_env_specs() -> dict[str, bytes]:
    """Pickle Gymnasium's registry, one entry at a time so that a bad entry affects no other."""
    pickled_specs = {}
    for env_id, spec in gym.registry.items():
        with contextlib.suppress(Exception):
            if str(spec.entry_point).startswith("__main__:"):  # A worker has another __main__.
                creator: Any = gym.envs.registration.load_env_creator(str(spec.entry_point))
                spec = replace(spec, entry_point=creator)
            pickled_specs[env_id] = pickle_with_envs(spec)
    return pickled_specs


def _unpickle_env_specs(pickled_specs: dict[str, bytes]) -> Iterator[tuple[str, Any]]:
    for env_id, pickled_spec in pickled_specs.items():
        with contextlib.suppress(ImportError, AttributeError):
            yield env_id, pickle.loads(pickled_spec)
