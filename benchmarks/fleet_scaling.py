"""Measures the speed-up of `fleet` from one core to two, or its peak memory with few and with many recordings.

Usage, on an idle machine: PYTHONPATH=.:test python benchmarks/fleet_scaling.py [speed|memory]
"""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet
from support.bags import write_bag
from support.drives import RENDERER, build_room, generate_poses, make_drive_entries, render_pairs

from dense_perception.simulation.renderer import StereoRenderer

VGA_RENDERER = StereoRenderer(size=(480, 640), focal=420, baseline=0.09, samples=1)
RECORDING_COUNT, ONE_WORKER_SECONDS = 4, 180


def write_recordings(directory, count, frame_count, pairs, renderer):
    """Write one bag, and return `count` symlinks to it. It plays `pairs` forwards and backwards in a loop."""
    directory.mkdir()
    looped_pairs = itertools.islice(itertools.cycle([*pairs, *pairs[-2:0:-1]]), frame_count)
    bag = write_bag(directory / "bag", make_drive_entries(looped_pairs, renderer))
    for index in range(count):
        (directory / str(index)).symlink_to(bag)
    return [directory / str(index) for index in range(count)]


def start_fleet(paths, output_directory, worker_count):
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:worker_count]))
    command = [
        "taskset",
        "-c",
        cores,
        sys.executable,
        "-m",
        "dense_perception",
        "fleet",
        *paths,
        "--output",
        output_directory,
    ]
    flags = ["--workers", str(worker_count), "--preset", "fast", "--backend", "cpu"]
    return psutil.Popen([*command, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def time_fleet(paths, output_directory, worker_count):
    """Return the command's wall time and the rig's median time per frame, in seconds."""
    start_time = time.monotonic()
    assert start_fleet(paths, output_directory, worker_count).wait() == 0
    seconds = time.monotonic() - start_time
    times = sorted(
        pyarrow.parquet.read_table(output_directory / "frames.parquet")["milliseconds"].drop_null().to_pylist()
    )
    return seconds, times[len(times) // 2] / 1000


def measure_speed(directory):
    pairs = render_pairs(build_room("crate", 0), generate_poses(12), VGA_RENDERER)
    _, frame_seconds = time_fleet(
        write_recordings(directory / "warm", 1, 12, pairs, VGA_RENDERER), directory / "warmed", 1
    )
    # The factor allows for the evaluation's overhead on top of the rig's time.
    frame_count = round(ONE_WORKER_SECONDS / (1.2 * frame_seconds) / RECORDING_COUNT)
    paths = write_recordings(directory / "in", RECORDING_COUNT, frame_count, pairs, VGA_RENDERER)
    (serial_s, serial_frame_s), (parallel_s, parallel_frame_s) = (
        time_fleet(paths, directory / f"out{n}", n) for n in (1, 2)
    )
    print(f"{RECORDING_COUNT} recordings of {frame_count} frames at 640x480, fast")
    print(f"one worker {serial_s:.1f} s, two workers {parallel_s:.1f} s; speed-up {serial_s / parallel_s:.2f}")
    print(f"rig time per frame: {1000 * serial_frame_s:.0f} ms and {1000 * parallel_frame_s:.0f} ms")


def measure_memory(directory):
    pairs = render_pairs(build_room("crate", 0), generate_poses(4))
    for count in (10, 100):
        paths = write_recordings(directory / f"in{count}", count, 4, pairs, RENDERER)
        command, peaks = start_fleet(paths, directory / f"out{count}", 1), {}
        while command.poll() is None:
            with contextlib.suppress(psutil.Error):
                for process in (command, *command.children(recursive=True)):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss // 2**20)
            time.sleep(0.2)
        assert command.returncode == 0
        print(
            f"{count} recordings: the command peaks at {peaks.pop(command.pid)} MB, the worker at {max(peaks.values())}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        {"speed": measure_speed, "memory": measure_memory}[sys.argv[1] if sys.argv[1:] else "speed"](
            Path(temporary_directory)
        )
