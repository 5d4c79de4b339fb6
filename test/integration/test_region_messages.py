"""Regions and labels, through `bag`."""

import cv2
import numpy as np
import pytest
from support.bags import (
    PERIOD_NS,
    START_NS,
    generate_stereo_entries,
    make_image_message,
    read_bag,
    render_moving_wall,
    write_bag,
)
from support.expectations import decode_cloud

from dense_perception import InputError
from dense_perception.cli.main import main
from dense_perception.io.messages.labels import decode_label_message


@pytest.fixture(scope="module")
def labelled_bag(tmp_path_factory):
    """The wall's left half is labelled at a quarter of the resolution, in the first frame only and two frames late."""
    labels = np.zeros((60, 80), np.uint16)
    labels[:, :40] = 300
    entries = [*generate_stereo_entries(render_moving_wall(4))]
    entries.append(("/stereo/labels", START_NS + 2 * PERIOD_NS, make_image_message(labels, START_NS)))
    invalid = make_image_message(np.zeros((2, 2, 3), np.uint8), START_NS + 3 * PERIOD_NS)
    entries.append(("/stereo/labels", START_NS + 3 * PERIOD_NS, invalid))
    return write_bag(tmp_path_factory.mktemp("labels") / "bag", entries)


def run_bag(source, output, *flags):
    main(
        [
            "bag",
            str(source),
            "--output",
            str(output),
            "--preset",
            "fast",
            "--backend",
            "cpu",
            *flags,
            "--topics",
            "regions",
        ]
    )
    return output


def test_the_regions_of_a_wall_carry_its_plane_and_its_label(labelled_bag, tmp_path, capsys):
    regions = decode_cloud(read_bag(run_bag(labelled_bag, tmp_path / "bag"))["/regions"][-1])[0]
    assert (regions["pixel_count"].sum(), regions["traversable"].max()) == (240 * 320, 0)
    assert (np.nanmedian(regions["z"]), np.nanmedian(abs(regions["normal_z"]))) == pytest.approx((2, 1), rel=0.05)
    assert (set(regions["label"][regions["x"] < -0.05]), set(regions["label"][regions["x"] > 0.15])) == ({300}, {0})
    assert "1 frames: labels is not used: its encoding is 'rgb8'" in capsys.readouterr().err
    files = sorted(run_bag(labelled_bag, tmp_path / "files", "--format", "files").glob("regions/*.npy"))
    assert np.load(files[-1]).tobytes() == regions.tobytes()


def test_the_video_shows_a_wall_in_red(labelled_bag, tmp_path):
    frame = cv2.VideoCapture(
        str(run_bag(labelled_bag, tmp_path, "--format", "video", "--duration", "0.05") / "results.mp4")
    ).read()[1]
    _, green, red = np.median(frame[:, 800:], (0, 1))
    assert red > green + 80


def test_label_images_are_decoded_or_refused_with_the_cause():
    message = make_image_message(np.array([[-1, 70000, 5]], ">i4"), 0)
    message.is_bigendian, message.width = 1, 2
    assert decode_label_message(message).image.tolist() == [[0, 70000]]
    message.height = 2
    with pytest.raises(InputError, match="12 bytes with step 12 for 2x2 32SC1"):
        decode_label_message(message)
