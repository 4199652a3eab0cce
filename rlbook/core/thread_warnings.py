"""Ignoring and recording warnings in one thread.

`warnings.catch_warnings` replaces process-wide state. It therefore hides other threads' warnings,
and two overlapping uses leave a filter installed permanently.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

_thread_state = threading.local()


class _ThreadCategory(type):
    """The type of a filter category that matches `category`, only in the thread `thread_id`."""

    category: type[Warning]
    thread_id: int | None

    def __subclasscheck__(cls, other: type) -> bool:
        return threading.get_ident() == cls.thread_id and issubclass(other, cls.category)


@contextlib.contextmanager
def ignore_warnings(
    message: str = "", category: type[Warning] = Warning, module: str = ""
) -> Iterator[None]:
    """Ignore this thread's matching warnings. The arguments are those of `filterwarnings`."""
    attributes = {"category": category, "thread_id": threading.get_ident()}
    matcher: Any = _ThreadCategory("IgnoredWarning", (Warning,), attributes)
    warnings.filterwarnings("ignore", message, matcher, module)
    try:
        yield
    finally:
        matcher.thread_id = None  # Another thread's `catch_warnings` may restore the filter.
        filters: Any = warnings.filters
        for entry in [entry for entry in filters.copy() if entry[2] is matcher]:
            filters.remove(entry)


class _Recorder:
    """A `warnings.showwarning` that records for threads inside `record_warnings`."""

    def __init__(self) -> None:
        self.show_warning = warnings.showwarning

    def __call__(self, message: Any, category: type[Warning], *location: Any) -> None:
        if (records := getattr(_thread_state, "records", None)) is None:
            self.show_warning(message, category, *location)
        else:
            records.append((str(message), category))


@contextlib.contextmanager
def record_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Yield a list that receives this thread's (message, category) instead of their display."""
    if not isinstance(warnings.showwarning, _Recorder):
        warnings.showwarning = _Recorder()  # type: ignore[assignment]
    _thread_state.records = []
    try:
        yield _thread_state.records
    finally:
        _thread_state.records = None
