"""Ignoring or recording warnings in one thread leaves the other threads' warnings unchanged."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlbook.core.thread_warnings import ignore_warnings, record_warnings


def warn_in_other_thread(message):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(warnings.warn, message).result()


def test_ignore_warnings_applies_only_to_matching_warnings_of_its_thread():
    with pytest.warns() as caught_warnings:
        with ignore_warnings("match", UserWarning):
            warnings.warn("match in this thread", stacklevel=1)
            warnings.warn("match in another category", RuntimeWarning, stacklevel=1)
            warnings.warn("another message", stacklevel=1)
            warn_in_other_thread("match in another thread")
        warnings.warn("match after exit", stacklevel=1)
    assert [str(warning.message) for warning in caught_warnings] == [
        "match in another category",
        "another message",
        "match in another thread",
        "match after exit",
    ]


def test_overlapping_contexts_leave_no_filter():
    original_filters = list(warnings.filters)
    first, second = ignore_warnings(), ignore_warnings()
    for context in first, second:
        context.__enter__()
    for context in first, second:
        context.__exit__(None, None, None)
    assert warnings.filters == original_filters


def test_record_warnings_passes_on_the_warnings_of_other_threads(monkeypatch):
    displayed = []
    monkeypatch.setattr(warnings, "showwarning", lambda message, *_: displayed.append(str(message)))
    with record_warnings() as records:
        warnings.warn("this thread", RuntimeWarning, stacklevel=1)
        warn_in_other_thread("another thread")
    warnings.warn("after exit", stacklevel=1)
    assert records == [("this thread", RuntimeWarning)]
    assert displayed == ["another thread", "after exit"]
