"""`cached_njit` compiles with and without a writable cache directory."""

import tempfile

from rlbook.jit import cached_njit


def divide(numerator, denominator):
    return numerator / denominator


def test_function_from_outside_the_library_is_not_cached():
    assert cached_njit(divide).stats.cache_path is None


def test_cached_njit_enables_disk_cache(monkeypatch):
    monkeypatch.setattr(divide, "__module__", "rlbook.example")
    assert cached_njit(divide).stats.cache_path is not None


def test_cached_njit_compiles_with_options_if_no_directory_is_writable(monkeypatch):
    def raise_permission_error(*args, **kwargs):
        raise PermissionError("Read-only file system")

    monkeypatch.setattr(divide, "__module__", "rlbook.example")
    # Numba tests each candidate directory by creating a temporary file in it.
    monkeypatch.setattr(tempfile, "TemporaryFile", raise_permission_error)
    compiled = cached_njit(error_model="numpy")(divide)
    assert compiled.stats.cache_path is None
    assert compiled(1.0, 0.0) == float("inf")
