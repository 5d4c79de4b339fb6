"""The kernel cache survives damage, and an output directory has one writer."""

import errno
import os

import numba
import pytest

from dense_perception import InputError
from dense_perception.core.files import lock_new_directory
from dense_perception.core.jit import compile_kernel


def add_one(value):
    return value + 1


def count_cache_hits():
    kernel = compile_kernel(add_one)
    assert kernel(1) == 2
    return kernel.stats.cache_hits.total()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_empty_cache_file_is_rebuilt(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    count_cache_hits()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(b"")
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_a_kernel_runs_with_its_cache_on_a_full_disk(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "replace", raise_disk_full)
    assert [count_cache_hits(), count_cache_hits()] == [0, 0]


def test_a_new_directory_has_one_writer_and_is_removed_if_unused(tmp_path):
    directory = tmp_path / "out"
    with lock_new_directory(directory):
        with pytest.raises(InputError, match="another run"), lock_new_directory(directory):
            pass
        assert directory.is_dir()
    assert not directory.exists()
