"""External ONNX models in `Rig` and in the commands."""

import json

import numpy as np
import pytest
from support.bags import generate_stereo_entries, read_bag, write_bag
from support.external_models import estimate_disparity, export_model
from support.scenes import render_wall

from dense_perception import Calibration, Perception, Rig
from dense_perception.cli.main import main
from dense_perception.core.image_files import write_image
from dense_perception.io.messages.serialization import view_as_array

SIZE = 240, 320
PAIRS = [render_wall(size=SIZE, offset=(3 * index, 0)) for index in range(2)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    shape = 1, 3, 120, 160
    path = tmp_path_factory.mktemp("models") / "external.onnx"
    return export_model(path, estimate_disparity, {"left": shape, "right": shape})


def test_a_rig_and_the_bag_command_use_the_external_disparity(model, tmp_path):
    scene = Rig(Calibration.rectified(400, 0.1), preset="fast", backend="cpu", stereo_model=model).step(*PAIRS[0], 0)
    expected = Perception("fast", "cpu", stereo_model=model).disparity(*PAIRS[0])
    assert np.array_equal(scene.estimate.disparity.disparity, expected.disparity)
    assert np.nanmedian(scene.scan.ranges) == pytest.approx(2, rel=0.05)
    source = write_bag(tmp_path / "in", generate_stereo_entries(PAIRS[:1]))
    flags = ["--stereo-model", str(model), "--backend", "cpu", "--topics", "disparity"]
    main(["bag", str(source), "--output", str(tmp_path / "out"), *flags])
    (message,) = read_bag(tmp_path / "out")["/disparity"]
    assert np.array_equal(view_as_array(message), np.nan_to_num(scene.disparity, nan=-1))


@pytest.mark.parametrize("source", ["benchmark", "recording"])
def test_eval_reports_an_external_model_only_for_its_task(model, tmp_path, source):
    if source == "recording":
        write_bag(tmp_path / "in", generate_stereo_entries(PAIRS))
    else:
        for name, image in zip(("view1", "view5", "disp1"), (*PAIRS[0], np.full(SIZE, 80, np.uint8)), strict=True):
            write_image(tmp_path / f"in/Wall/{name}.png", image)
    flags = ["--presets", "fast", "--backend", "cpu", "--stereo-model", str(model)]
    main(["eval", str(tmp_path / "in"), *flags, "--output", str(tmp_path / "report")])
    report = json.loads((tmp_path / "report.json").read_bytes())
    if source == "recording":
        assert list(report["flow"]["photometric error"]) == ["fast", "classical"]
        densities = report["disparity"]["density %"]
    else:
        densities = report["Middlebury 2006 disparity"]["kept %"]
    assert list(densities) == ["fast", "external.onnx", "classical"]
    assert densities["external.onnx"] > 70
