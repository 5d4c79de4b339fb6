"""The `fleet` command, on a local cluster and on separate scheduler and worker processes."""

import contextlib
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from support.bags import read_bag, write_bag
from support.drives import make_drive_entries, render_clean_drive

from dense_perception import InputError
from dense_perception.cli.main import main
from dense_perception.evaluation.fleet.output_directory import assign_names, lock_output_directory
from dense_perception.evaluation.fleet.robots import identify_robots
from dense_perception.inference.export.weights import resolve_weights_file

FAST_FLAGS = ["--preset", "fast", "--backend", "cpu"]
SPECIAL_NAME = "=1+1 #%20é<script>"
LOCALHOST_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def run_fleet(*arguments):
    main(["fleet", *map(str, arguments), *FAST_FLAGS])


def read_frame_rows(directory):
    return pytest.importorskip("pyarrow.parquet").read_table(directory / "frames.parquet").to_pylist()


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def _dask():
    pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    """Yield the scheduler's address, and a function that starts a worker process."""
    file = tmp_path / "scheduler.json"
    with contextlib.ExitStack() as stack:

        def start_dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *LOCALHOST_FLAGS, "--scheduler-file", file]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", "0")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"], lambda: start_dask("worker", "--nthreads", "1", "--no-nanny")


def test_run_ranks_recordings_and_writes_one_row_per_frame(tmp_path):
    pairs = render_clean_drive()[1]
    for robot in ("ada", "<b>"):
        (tmp_path / robot).mkdir()
    clean = write_bag(tmp_path / "ada/007", make_drive_entries(pairs[:12]))
    blind = write_bag(tmp_path / "<b>/bag", make_drive_entries([(left, 0 * right) for left, right in pairs[:3]]))
    (second_weights := tmp_path / "other").symlink_to(resolve_weights_file(None).parent)
    weights, output = ["--weights", "shipped", "--weights", second_weights], tmp_path / "out"
    blind = blind.rename(blind.with_name(SPECIAL_NAME))
    run_fleet(clean, blind, "--output", output, "--workers", 1, "--part", 1, *weights)

    rows = read_frame_rows(output)
    assert [(row["recording"], row["robot"]) for row in rows] == [("007", "ada")] * 12 + [(SPECIAL_NAME, "<b>")] * 3
    assert [row["seconds"] for row in rows[:12]] == pytest.approx([index / 10 for index in range(12)])
    # Across the shard boundary, the rig keeps its state and the frames are scored against later frames.
    assert [row["speed"] for row in rows[5:12]] == pytest.approx([0.8] * 7, abs=0.05)
    assert rows[3]["phantom_cells"] == rows[3]["second_phantom_cells"] == 0
    assert [len(read_bag(shard / "results")["/scan"]) for shard in sorted(output.glob("007/part_*"))] == [6, 6]

    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page := (output / "report.html").read_text("utf-8"))
    assert not {"script", "b"} & {tag for tag, _ in tags}
    hrefs = [attributes["href"] for tag, attributes in tags if tag == "a"]
    links = [unquote(href.partition("#")[0]) for href in hrefs if href[0] != "#"]
    assert links[:2] == [f"./{SPECIAL_NAME}/report.html", "./007/report.html"]
    assert all((output / link).is_file() for link in links)
    assert "the right camera is blind" in page
    assert f"fast, {second_weights}" in page


def test_corrupt_recording_and_killed_worker_affect_only_their_shards(cluster, tmp_path, capsys):
    (address, start_worker), output = cluster, tmp_path / "out"
    intact = write_bag(tmp_path / "intact", make_drive_entries(render_clean_drive()[1][:12]))
    (broken := tmp_path / "broken.mcap").write_text("no bag")
    flags = ["--output", output, "--cluster", address, "--part", 1]
    first_worker = start_worker()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_fleet, intact, broken, *flags)
        wait_until(lambda: list(output.glob("intact/.part_*")))
        first_worker.kill()
        start_worker()
        with pytest.raises(SystemExit, match=r"intact: the shard from .* killed.*\n.*broken: .* no readable message"):
            future.result()
    assert all(text in (output / "report.html").read_text("utf-8") for text in ("was killed", "no readable message"))
    assert len(read_frame_rows(output)) == 6

    (finished_shard,) = output.glob("intact/part_*")
    previous_mtimes = get_modification_times(finished_shard)
    run_fleet(intact, *flags)
    assert get_modification_times(finished_shard) == previous_mtimes
    assert [row["lost_before"] for row in read_frame_rows(output)] == [0] * 12

    previous_mtimes = get_modification_times(output)
    with pytest.raises(SystemExit, match="frames of recording is 12"):
        run_fleet(intact, *flags, "--require", "frames > 12")
    run_fleet(intact, *flags)
    modified = [path.name for path, mtime in get_modification_times(output).items() if mtime != previous_mtimes[path]]
    assert modified == ["report.html"]

    rows = read_frame_rows(output)
    for table in (output / "intact/frames.parquet", output / "frames.parquet"):
        table.write_bytes(table.read_bytes()[:100])
    run_fleet(intact, *flags)
    assert read_frame_rows(output) == rows

    capsys.readouterr()
    run_fleet(intact, *flags, "--max-range", 4)
    assert "have changed" in capsys.readouterr().err
    assert read_bag(finished_shard / "results")["/scan"][0].range_max == 4


def test_local_cluster_listens_only_on_localhost():
    import psutil

    from dense_perception.evaluation.fleet.cluster import connect_to_cluster

    with connect_to_cluster(None, 1) as client:
        (worker_pid,) = client.run(lambda: psutil.Process().pid).values()
        sockets = [socket for pid in (None, worker_pid) for socket in psutil.Process(pid).net_connections("tcp")]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_fingerprint_depends_on_the_content_of_the_weights(tmp_path):
    from dense_perception.evaluation.fleet.job import compute_fingerprint
    from dense_perception.settings import ModelSettings

    for name in ("graphs.json", "model.safetensors"):
        (file := tmp_path / name).write_bytes(resolve_weights_file(None).with_name(name).read_bytes())
    assert compute_fingerprint([ModelSettings(weights=file, threads=3)]) == compute_fingerprint([ModelSettings()])
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert compute_fingerprint([ModelSettings(weights=file)]) != compute_fingerprint([ModelSettings()])


def test_fingerprint_depends_on_a_models_external_data_and_sidecar(tmp_path):
    from dense_perception.evaluation.fleet.job import compute_fingerprint
    from dense_perception.settings import ModelSettings

    graph = onnx.helper.make_graph([], "model", [], [], [onnx.numpy_helper.from_array(np.zeros(999), "weights")])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    models, data_file = [ModelSettings(stereo_model=tmp_path / "m.onnx")], tmp_path / "m.onnx.data"
    fingerprints = [compute_fingerprint(models)]
    for file, content in [
        (data_file, np.zeros(999)),
        (data_file, np.ones(999)),
        (tmp_path / "m.onnx.yaml", b"sign: 1"),
    ]:
        file.write_bytes(content)
        fingerprints.append(compute_fingerprint(models))
    assert [fingerprints.index(fingerprint) for fingerprint in fingerprints] == [0, 0, 2, 3]


def test_recordings_get_unique_directory_names(tmp_path):
    names = "a/run.bag", "b/run.bag", "c/Run.bag", "a/report.html.bag"
    first, second, third, reserved = (tmp_path / name for name in names)
    first.parent.mkdir()
    first.write_text("one")
    assert assign_names([first, first, reserved], tmp_path) == {"run": first, "a_report.html": reserved}
    assert assign_names([second, third], tmp_path) == {"b_run": second, "c_Run": third}
    assert list(assign_names([first.parent.rename(tmp_path / "moved") / first.name], tmp_path)) == ["run"]


def test_locked_or_unrelated_output_directory_is_rejected(tmp_path):
    with (
        lock_output_directory(tmp_path / "out"),
        pytest.raises(InputError, match="another run"),
        lock_output_directory(tmp_path / "out"),
    ):
        pass
    with pytest.raises(InputError, match="never overwritten"), lock_output_directory(tmp_path):
        pass


def test_robots_are_identified_by_pattern_or_by_directory_and_rig(tmp_path):
    paths = {name: tmp_path / name for name in ("ada/1", "all/r7_1", "all/r8_1")}
    rigs = dict(zip(paths, "xxy", strict=True))
    assert list(identify_robots(paths, rigs, None).values()) == ["ada", "all (x)", "all (y)"]
    assert list(identify_robots(paths, rigs, re.compile(r"/(r\d)_")).values()) == ["ada", "r7", "r8"]
