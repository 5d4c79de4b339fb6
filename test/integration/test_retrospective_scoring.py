"""False positives and false negatives of the planner's outputs on rendered drives."""

import json

import pytest
from support.bags import write_bag
from support.drives import (
    DYNAMIC_OBSTACLES,
    RENDERER,
    build_room,
    evaluate_bag,
    generate_poses,
    make_drive_entries,
    render_pairs,
)

from dense_perception.cli.main import main
from dense_perception.evaluation import synthetic_benchmark


def test_transient_obstacle_is_a_false_positive_in_the_frames_that_show_it(fast, tmp_path):
    pairs = render_pairs(build_room("empty", 0), generate_poses(24, stride=0.16), moving=DYNAMIC_OBSTACLES["ghost"])
    log = evaluate_bag(write_bag(tmp_path / "bag", make_drive_entries(pairs)), fast, with_sgbm=True)
    for method in ("ours", "classical"):
        cell_counts = [frame.methods[method].phantom_cells or 0 for frame in log.frames[:14]]
        assert {index for index, count in enumerate(cell_counts) if count > 2} == set(range(5, 14))
        (example,) = (example for example in log.exhibits if (example.kind, example.method) == ("phantom", method))
        assert 0.5 <= example.seconds < 1.5
        assert len(example.pictures) == 3


def test_eval_checks_requirements_on_the_synthetic_benchmark(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic_benchmark, "ROOM_TYPES", {"crate": synthetic_benchmark.ROOM_TYPES["crate"]})
    monkeypatch.setattr(synthetic_benchmark, "RENDERER", RENDERER)
    flags = ["--presets", "fast", "--backend", "cpu", "--output", str(tmp_path / "course")]
    with pytest.raises(SystemExit, match="hazard found % of fast is"):
        main(["eval", "--course", "1", *flags, "--require", "hazard found > 100"])
    (metrics,) = json.loads((tmp_path / "course.json").read_bytes()).values()
    assert [list(values) for values in metrics.values()] == [["fast", "classical"]] * 4
