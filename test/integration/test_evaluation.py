"""The `eval` command on recordings, and its report."""

import json
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from support.bags import (
    PERIOD_NS,
    SMALL_SIZE,
    START_NS,
    generate_stereo_entries,
    make_image_message,
    read_bag,
    render_moving_wall,
    write_bag,
)
from support.scenes import render_wall

from dense_perception.cli.main import main
from dense_perception.inference.export.weights import resolve_weights_file
from dense_perception.io.messages.serialization import build_header
from dense_perception.io.messages.synchronization import get_stamp_ns
from dense_perception.io.recordings.recording import COMPRESSED_IMAGE_TYPE, make_message

FAST_FLAGS = ["--presets", "fast", "--backend", "cpu"]


def run_eval(source, *flags):
    main(["eval", str(source), *FAST_FLAGS, "--output", str(source.with_name("report.html")), *map(str, flags)])
    return json.loads(source.with_name("report.json").read_bytes())


def test_generated_drive_is_scored_against_its_depth(tmp_path):
    drive = pytest.importorskip("dense_perception.training.scenes.drive", reason="torch is not installed")
    frames = list(drive.render_drive(2))
    entries = list(generate_stereo_entries([frame[:2] for frame in frames], drive.PROJECTIONS))
    for frame, stamp in zip(frames, (START_NS, START_NS + PERIOD_NS), strict=True):
        entries.append(("/stereo/depth/image", stamp, make_image_message(frame.depth, stamp)))
    report = run_eval(write_bag(tmp_path / "bag", entries))
    assert "against the depth on /stereo/depth/image" in report["notes"][0]
    assert all(0 < value < 12 for value in report["disparity"]["D1 % of the kept"].values())
    assert all(0 < value < 6 for value in report["disparity"]["median depth error %"].values())
    assert report["disparity"]["nearer than depth_min %"]["fast"] < 2
    assert report["disparity"]["median interval width (px)"].keys() == {"fast"}
    assert [seconds for seconds, _ in report["per frame"]["disparity"]["density %"]["fast"]] == [0, 0.1]


def test_depth_error_is_measured_against_ground_truth_in_millimetres(tmp_path):
    truth = np.full(SMALL_SIZE, 2200, np.uint16)
    truth[:100] = 0
    truth_entry = "/truth", START_NS, make_image_message(truth, START_NS)
    source = write_bag(tmp_path / "bag", [*generate_stereo_entries(render_moving_wall(1)), truth_entry])
    metrics = run_eval(source, "--depth", "truth", "--left", "stereo/left/image_rect")["disparity"]
    assert metrics["median depth error %"] == pytest.approx({"fast": 9.1, "classical": 9.1}, abs=1)


def test_compressed_depth_is_detected_as_ground_truth(tmp_path):
    png = cv2.imencode(".png", np.full(SMALL_SIZE, 2000, np.uint16))[1]
    header, data = build_header(make_message, START_NS), np.concatenate([np.zeros(12, np.uint8), png.ravel()])
    truth = make_message(COMPRESSED_IMAGE_TYPE, header=header, format="16UC1; compressedDepth png", data=data)
    entries = [*generate_stereo_entries(render_moving_wall(1)), ("/depth/image_rect/compressedDepth", START_NS, truth)]
    bound = make_image_message(np.ones(SMALL_SIZE, np.float32), START_NS)
    entries += [(topic, START_NS, bound) for topic in ("/depth/min", "/depth/max")]  # a node's, so not candidates
    assert run_eval(write_bag(tmp_path / "bag", entries))["disparity"]["median depth error %"]["fast"] < 2


def test_image_patterns_can_replace_a_recording(tmp_path):
    for index, pair in enumerate(render_moving_wall(2)):
        for side, image in zip("ab", pair, strict=True):
            cv2.imwrite(str(tmp_path / f"{side}{index}.png"), image)
    cameras = ["--left", str(tmp_path / "a*.png"), "--right", str(tmp_path / "b*.png")]
    main(["eval", *cameras, *FAST_FLAGS, "--output", str(tmp_path / "report"), "--require", "density > 80"])
    assert json.loads((tmp_path / "report.json").read_bytes())["rig"]["frames"] == {"recording": 2}


def test_rig_metrics_need_no_ground_truth(tmp_path):
    pairs = [
        (render_wall(size=SMALL_SIZE, offset=(n, 0))[0], render_wall(size=SMALL_SIZE, offset=(n, 1))[1])
        for n in range(12)
    ]
    entries = list(generate_stereo_entries(pairs, skew=4 * 10**6))
    del entries[38], entries[24:32]  # one right image, and two complete frames
    report = run_eval(write_bag(tmp_path / "bag", entries), "--frames", 2)
    rig = {metric: values["recording"] for metric, values in report["rig"].items()}
    assert (rig["frames"], rig["dropped frames"], rig["frames without a partner"]) == (9, 3, 1)
    assert (rig["skew (ms)"], rig["row misalignment (px)"]) == pytest.approx((4, 1), abs=0.1)
    assert report["flow"]["forward-backward inconsistent %"]["fast"] < 5
    assert report["flow"]["photometric error"]["classical"] < 1
    assert report["disparity"]["left-right inconsistent %"]["fast"] < 15


def test_recorded_node_topics_are_scored_with_latency_and_losses(tmp_path):
    entries = list(generate_stereo_entries(render_moving_wall(4)))
    # The node did not receive the third frame, so its last flow spans two frame intervals.
    node_input = write_bag(tmp_path / "node_input", entries[:8] + entries[12:])
    main(["bag", str(node_input), "--output", str(tmp_path / "out"), "--preset", "fast", "--backend", "cpu"])
    published = [
        (f"/stereo{topic}", get_stamp_ns(message) + 35 * 10**6, message)
        for topic, messages in read_bag(tmp_path / "out").items()
        for message in messages
    ]
    report = run_eval(write_bag(tmp_path / "bag", entries + published))
    assert report["recorded node"]["disparity latency (ms)"] == {"recorded": 35}
    assert report["recorded node"]["disparity lost %"] == {"recorded": 25}
    density = report["disparity"]["density %"]
    assert density["recorded"] == pytest.approx(density["fast"], abs=1)
    assert len(report["per frame"]["flow"]["photometric error"]["recorded"]) == 2
    assert report["flow"]["photometric error"]["recorded"] < 4


def test_report_is_self_contained_escapes_names_and_checks_requirements(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "$<b>$").symlink_to(resolve_weights_file(None).parent)
    source = write_bag(tmp_path / "bag", generate_stereo_entries(render_moving_wall(2))).rename(tmp_path / "<script>é")
    (tmp_path / "report.html").write_text("existing")
    weights = ["--weights", "shipped", "--weights", "$<b>$"]
    expected_error = r"^dense-perception: disparity: density % of fast, shipped is [\d.]+, which breaks"
    with pytest.raises(SystemExit, match=expected_error):
        main(
            [
                "eval",
                str(source),
                *FAST_FLAGS,
                *weights,
                "--require",
                "dropped frames <= 0",
                "--require",
                "Density > 99.9",
            ]
        )
    assert (tmp_path / "report.html").read_text() == "existing"
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page := (tmp_path / "report_2.html").read_text("utf-8"))
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    image_types = {attributes["src"].split(";")[0] for tag, attributes in tags if tag == "img"}
    assert image_types == {"data:image/jpeg", "data:image/svg+xml"}
    assert all(text in page for text in ("&lt;script&gt;é", "fast, $&lt;b&gt;$", "DIS", "SGBM", "SLIC"))
