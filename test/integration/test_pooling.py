"""Superpixel pooling: of a user's features, and in the stereo of large images."""

import cv2
import numpy as np
import pytest
import torch
from support.scenes import add_box, render_wall

from dense_perception import InputError
from dense_perception.pooling import Associator, pool, unpool


def test_pooling_into_16_px_cells_preserves_the_edge_of_a_mask():
    y, x = np.indices((192, 256))
    disc = np.hypot(x - 120, y - 100) < 70
    association = Associator()(np.where(disc[..., None], (200, 60, 40), (40, 90, 160)).astype(np.uint8))
    cells = pool(torch.tensor(disc).float()[None, None], association)
    assert cells.shape == (1, 1, 12, 16)
    bilinear = cv2.resize(cv2.resize(disc.astype(np.float32), (16, 12), interpolation=cv2.INTER_AREA), (256, 192))
    assert np.abs(unpool(cells, association)[0, 0].numpy() - disc).mean() < np.abs(bilinear - disc).mean() / 2


def test_incompatible_sizes_are_rejected_with_the_cause():
    associator = Associator()
    with pytest.raises(InputError, match="divide both sides of 70x64"):
        associator(np.zeros((64, 70), np.uint8))
    for function, expected_size in ((pool, "64, 32"), (unpool, "8, 4")):
        with pytest.raises(InputError, match=rf"must be \(B, C, {expected_size}\)"):
            function(torch.zeros(1, 1, 32, 64), associator(np.zeros((64, 32), np.uint8), 8))


def test_five_megapixel_stereo_reaches_768_px_with_sharper_edges_than_resizing(accurate):
    size = 2056, 2464
    pair = add_box(render_wall(200, size), (700, 1000, 600, 701), 768)
    disparity = accurate.stream(["disparity"]).push(*pair).disparity.disparity
    assert (np.median(disparity[800:1200, 1100:1600]), np.median(disparity)) == pytest.approx((768, 200), abs=0.3)

    downscaled = accurate.disparity(*(cv2.resize(image, (1048, 876), interpolation=cv2.INTER_AREA) for image in pair))
    resized = cv2.resize(downscaled.disparity, size[::-1]) * size[1] / 1048
    flying_pixel_counts = [
        np.count_nonzero(np.abs(field[680:1320, 1100:1720] - 484) < 270) for field in (disparity, resized)
    ]
    assert flying_pixel_counts[0] < flying_pixel_counts[1] / 2
