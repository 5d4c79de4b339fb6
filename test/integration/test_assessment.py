"""The assessment of a clean drive, and of drives with a single injected fault."""

import json
import re
import shlex

import cv2
import numpy as np
import pytest
from pydantic import TypeAdapter
from support.bags import PERIOD_NS, START_NS, write_bag
from support.drives import evaluate_bag, generate_odometry_entries, make_drive_entries, render_clean_drive

from dense_perception.cli.main import main
from dense_perception.evaluation.assessment.speed import select_preset
from dense_perception.evaluation.assessment.summary import AssessmentStatus, assess_recording
from dense_perception.evaluation.recording.log import FrameRecord, MethodRecord, RecordingLog, mark_gaps
from dense_perception.evaluation.recording.metrics import compute_planner_metrics, find_main_unknown_reason

FAULTY_FRAMES = range(10, 16)


def make_entries(left=None, right=None, frames=FAULTY_FRAMES):
    """Return the clean drive's bag entries, with the functions `left` and `right` applied to the images of `frames`."""
    pairs = [list(pair) for pair in render_clean_drive()[1]]
    for side, transform in enumerate((left, right)):
        for index in frames if transform else ():
            pairs[index][side] = transform(pairs[index][side])
    return make_drive_entries(pairs)


def make_gain(factor):
    return lambda image: cv2.convertScaleAbs(image, alpha=factor)


def cover_lens(image):
    return np.random.default_rng(image.sum()).normal(25, 3, image.shape).astype(np.uint8)


def drop_frames(side=""):
    """Return the clean drive's bag entries, without the `FAULTY_FRAMES` of the topics that contain `side`."""
    return [
        (topic, stamp, message)
        for topic, stamp, message in make_entries()
        if side not in topic or (stamp - START_NS) // PERIOD_NS not in FAULTY_FRAMES
    ]


def make_log(frames, end=None):
    mark_gaps(frames)
    fields = dict(is_stereo=True, is_metric=True, odometry_topic=None, damage=[], exhibits=[])
    return RecordingLog(frames=frames, methods=["accurate", "fast"], end=end or frames[-1].seconds, **fields)


def make_frame_records(count=50, **methods):
    return [FrameRecord(seconds=n / 10, stamp=START_NS + n * PERIOD_NS, methods=methods) for n in range(count)]


# The key is the check's topic, optionally followed by a comma and a variant.
FAULTS = {
    "skew": (
        lambda: make_drive_entries(render_clean_drive()[1], skew=6 * 10**6),
        "Throughout, .* skew of up to 6.0 ms",
    ),
    "lost frames": (drop_frames, "6 of 20 frames are lost from 1.0 to 1.5 s."),
    "lost frames, of one camera": (lambda: drop_frames("right"), "6 of 20 frames are lost from 1.0 to 1.5 s."),
    "blind camera": (lambda: make_entries(right=cover_lens), "From 1.0 to 1.5 s, the right camera is blind."),
    "blind camera, frozen": (
        lambda: make_entries(left=lambda _: render_clean_drive()[1][9][0]),
        "From 1.0 to 1.5 s, the left camera is frozen.",
    ),
    "exposure": (lambda: make_entries(make_gain(3), make_gain(3)), "From 1.0 to 1.5 s, both cameras are overexposed."),
    "exposure, dark": (
        lambda: make_entries(make_gain(0.1), make_gain(0.1)),
        "From 1.0 to 1.5 s, both cameras are underexposed.",
    ),
    "exposure, unequal": (
        lambda: make_entries(left=make_gain(0.5)),
        "From 1.0 to 1.5 s, the left camera is much darker .*",
    ),
    "drift": (  # 2 px at a focal length of 210 px
        lambda: make_entries(right=lambda image: np.roll(image, 2, 0), frames=range(20)),
        r".* the right camera has drifted by up to 0.5\d° of pitch",
    ),
    "scale": (
        lambda: [*make_entries(), *generate_odometry_entries(render_clean_drive()[0], scale=1.25)],
        "The distance measured by visual odometry is (19|20|21)% shorter than that on /odom.",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_the_injected_fault_is_reported_with_its_time(fault, fast, tmp_path):
    build_entries, expected_pattern = FAULTS[fault]
    assessment = assess_recording(evaluate_bag(write_bag(tmp_path / "bag", build_entries()), fast), "bag")
    assert assessment.status is not AssessmentStatus.FIT
    assert re.match(expected_pattern, assessment.messages[1].text)
    rig_topics = {result.topic for result, _ in assessment.findings} - {"phantom", "miss", "odometry"}
    assert rig_topics == {fault.partition(",")[0]}
    assert assessment.messages[-1].anchor == assessment.messages[1].anchor


def test_blind_camera_is_detected_with_follow_disabled(fast, tmp_path):
    source = write_bag(tmp_path / "bag", make_entries(right=cover_lens))
    assessment = assess_recording(evaluate_bag(source, fast, follow=False), "bag")
    assert assessment.status is AssessmentStatus.UNFIT
    assert assessment.messages[1].text == "From 1.0 to 1.4 s, the right camera is blind."


def test_clean_drive_is_fit_and_summary_links_resolve(tmp_path, capsys):
    source = write_bag(tmp_path / "my bag", [*make_entries(), *generate_odometry_entries(render_clean_drive()[0])])
    flags = ["--presets", "fast", "--backend", "cpu", "--frames", "1", "--max-range", "6"]
    requirements = ["--require", "phantom < 5", "--require", "miss < 5", "--require", "distance error < 3"]
    main(["eval", str(source), *flags, *requirements, "--output", str(tmp_path / "report")])
    report, page = json.loads((tmp_path / "report.json").read_bytes()), (tmp_path / "report.html").read_text("utf-8")
    messages, printed_lines = report["verdict"]["sentences"], capsys.readouterr().out.split("\n")
    assert messages[0] == "This rig and recording are fit for use."
    assert not report["verdict"]["findings"]
    assert all(line.startswith(message) for line, message in zip(printed_lines, messages, strict=False))
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))
    suggested_command = shlex.split(messages[-1].partition("dense-perception ")[2])
    assert suggested_command[:4] == ["bag", str(source), "--max-range", "6.0"]
    assert list(report["planner"]["phantom %"]) == ["fast", "classical"]
    unknown_percent = report["planner"]["unknown beams %"]["fast"]
    assert 0 < unknown_percent < 100
    assert messages[-2].startswith(f"{unknown_percent:.0f}% of the scan's beams are unknown, mainly because ")
    assert 'alt="top view"' in page.partition("<h3>The map</h3>")[2]
    assert report["odometry"]["turn error (deg/s)"]["fast"] < 0.3
    assert 0 < report["odometry"]["absolute trajectory error (m)"]["fast"] < 0.03


def test_unsynchronized_cameras_are_assessed_as_unfit(tmp_path, capsys):
    source = write_bag(tmp_path / "bag", make_drive_entries(render_clean_drive()[1][:3], skew=30 * 10**6))
    with pytest.raises(SystemExit, match="nothing could be scored"):
        main(["eval", str(source), "--presets", "fast", "--backend", "cpu", "--output", str(tmp_path / "report")])
    assert re.match(r"This rig .* not fit .*\nNo two images pair up: .* 0.030 s apart", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("accurate_ms", "fast_ms", "max_rate", "method", "rate_limit", "fragment"),
    [
        (90, 30, 0, "accurate", None, "accurate and fast keep up with the camera at 10 Hz"),
        (120, 30, 0, "fast", None, "fast keeps up with the camera at 10 Hz"),
        (400, 200, 0, "fast", 4, "no preset that was tried keeps up"),
        (400, 200, 2, "accurate", None, "keep up with the --max-rate of 2 Hz"),
    ],
)
def test_best_real_time_preset_is_selected(accurate_ms, fast_ms, max_rate, method, rate_limit, fragment):
    records = {"accurate": MethodRecord(milliseconds=accurate_ms), "fast": MethodRecord(milliseconds=fast_ms)}
    log = make_log(make_frame_records(**records))
    selection = select_preset(log, log.methods, max_rate)
    assert (selection.method, selection.max_rate) == (method, rate_limit)
    assert fragment in selection.message


def test_trailing_gap_counts_as_lost_frames():
    assessment = assess_recording(make_log(make_frame_records(), end=10), "bag")
    assert assessment.status is AssessmentStatus.UNFIT
    assert assessment.messages[1].text == "51 of 101 frames are lost from 5.0 to 10.0 s."


def test_time_jump_does_not_count_as_lost_frames():
    frames = make_frame_records()
    for frame in frames[20:]:
        frame.stamp += 600 * PERIOD_NS
    findings = assess_recording(make_log(frames), "bag").findings
    assert [finding.message for _, finding in findings] == ["At 2.0 s, the stamps jump."]


def test_the_main_unknown_reason_is_weighted_by_beams_and_may_be_absent_from_a_stored_log():
    stored = TypeAdapter(MethodRecord).validate_json('{"phantom_cells": 0, "open_percent": 50}')
    assert (compute_planner_metrics([stored])["unknown beams %"], find_main_unknown_reason([stored])) == (None, None)
    frames = (5, "noise"), (5, "noise"), (80, "no depth")
    records = [stored, *(MethodRecord(unknown_percent=percent, unknown_reason=reason) for percent, reason in frames)]
    assert (compute_planner_metrics(records)["unknown beams %"], find_main_unknown_reason(records)) == (30, "no depth")
