"""Decides which cells of an estimate have a valid disparity. Every metric output starts from this result."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...config import VerificationConfig
from ...core.validity import Validity
from .matching_cost import MatchingImages, build_matching_images
from .operators import compute_centres, reduce_neighbours, resample
from .photometric import (
    PhotometricResidual,
    compute_gradient,
    compute_odds_factor,
    compute_residual,
    find_blank_blocks,
    find_unmatched_blocks,
)
from .strips import find_nearer_strips
from .uniqueness import find_repetitions

Tensors = dict[str, Tensor]


def verify_disparity(inputs: Tensors, config: VerificationConfig) -> Tensors:
    """Return `pack_disparity` and `pack_interval` on the estimator's `(h, w)` grid.

    `left`, `right`: `(H, W)` uint8. `confidence`: `(h, w)`.
    `raw_disparity`, and its bounds `disparity_min` and `disparity_max`: `(h, w)`, in image pixels.
    `excluded`: `(h, w)` uint8, the `Validity` that the rig's geometry imposes.
    `parameters`: `min_confidence`, and the raw disparity at infinity.
    `residual_size`: the grid of the photometric residual, in multiples of 8. `search_size`: `(1, disparities)`.
    """
    left, right = inputs["left"].float(), inputs["right"].float()  # TensorRT has no operation on uint8 but the cast
    raw_disparity, confidence = inputs["raw_disparity"], inputs["confidence"]
    min_confidence, offset, size = inputs["parameters"][0], inputs["parameters"][1], raw_disparity.shape
    residual = compute_residual(left, right, raw_disparity, inputs["residual_size"].shape)
    gradient = compute_gradient(residual)

    has_low_confidence = confidence < min_confidence
    if config.enable_adaptive_confidence:
        factor = resample(compute_odds_factor(residual, gradient, config), size) * _weigh_edges(raw_disparity, config)
        has_low_confidence = confidence * (1 - min_confidence) < factor.clamp(min=1) * min_confidence * (1 - confidence)
    # In a blank area an estimator extrapolates from the edges, and a blank panel is indistinguishable from a gap.
    blank_threshold = resample(find_blank_blocks(gradient), size) * ((1 + min_confidence) / 2 * (min_confidence > 0))
    excluded = inputs["excluded"].float()
    validity = torch.maximum(
        excluded, resample(find_unmatched_blocks(residual, config) * int(Validity.UNMATCHED), size)
    )
    validity = _mark(validity, has_low_confidence, Validity.UNSURE)
    validity = _mark(validity, confidence < blank_threshold, Validity.BLANK)
    validity = _mark(validity, raw_disparity > compute_centres(left.shape[1], size[1], left), Validity.OUT_OF_VIEW)

    pair = build_matching_images(left, right, residual.gain, inputs["search_size"].shape[1])
    raw_max = inputs["disparity_max"]
    for nearer in _find_nearer_matches(pair, residual, raw_disparity, config):
        signed = resample(nearer, size)
        margin = (config.min_correction_fraction * signed.abs()).clamp(min=config.min_correction_px)
        is_corrected = (signed.abs() - raw_disparity > margin) & (signed != 0)
        validity = torch.where(is_corrected, _mark(excluded, signed < 0, Validity.UNPLACED), validity)
        raw_disparity = torch.where(is_corrected, signed.abs(), raw_disparity)
        # The lower bound stays, so that the interval covers both hypotheses.
        raw_max = torch.where(is_corrected, torch.maximum(raw_max, raw_disparity + margin), raw_max)

    disparity = (raw_disparity - offset).relu() * (validity != int(Validity.BODY))
    downscale = torch.ones_like(offset) * left.shape[1] / size[1]
    # Without a match there is no evidence for either bound, whatever the estimator predicts.
    is_unbounded = (validity >= int(Validity.BLANK)) & (validity != int(Validity.UNPLACED))
    lower = (inputs["disparity_min"] - offset).relu().masked_fill(is_unbounded, 0)
    # A negative estimate is clamped to zero together with its margin, since no surface is beyond infinity.
    upper = (disparity + (raw_max - raw_disparity)).masked_fill(is_unbounded, torch.inf)
    validity = _mark(validity, _find_flying_pixels(disparity, validity, downscale, config), Validity.EDGE)
    return pack_disparity(disparity, validity) | pack_interval(disparity, lower, upper)


def pack_interval(dense_disparity: Tensor, lower: Tensor, upper: Tensor) -> Tensors:
    """Return `disparity_min` and `disparity_max`: `lower` and `upper`, extended to contain `dense_disparity`."""
    return {
        "disparity_min": torch.minimum(lower, dense_disparity),
        "disparity_max": torch.maximum(upper, dense_disparity),
    }


def pack_disparity(dense_disparity: Tensor, validity: Tensor) -> Tensors:
    """Return `dense_disparity`, `validity` as uint8, and `disparity`, which is NaN unless the validity is `KNOWN`."""
    return {
        "dense_disparity": dense_disparity,
        "validity": validity.to(torch.uint8),
        "disparity": dense_disparity.masked_fill(validity > int(Validity.KNOWN), torch.nan),
    }


def _find_nearer_matches(
    pair: MatchingImages, residual: PhotometricResidual, raw_disparity: Tensor, config: VerificationConfig
) -> Iterator[Tensor]:
    """Yield a coarse map from each test: a raw disparity that is negated where it is ambiguous, or zero for none."""
    if config.uniqueness.enabled:
        yield -find_repetitions(pair, raw_disparity, config.uniqueness)
    for axis, strips in enumerate((config.vertical_strips, config.horizontal_strips)):
        if strips.enabled:
            corrections = find_nearer_strips(pair, residual, raw_disparity, axis, config)
            yield corrections.raw_disparity * (2 * corrections.is_resolved - 1)
            # Without a data dependency between the two tests, TensorRT takes eight times as long to compile the stage.
            zero = 0 * corrections.raw_disparity[0, 0] * corrections.is_resolved[0, 0]
            residual = residual._replace(difference=residual.difference + zero)


def _mark(validity: Tensor, mask: Tensor, reason: Validity) -> Tensor:
    return torch.maximum(validity, mask.float() * int(reason))


def _weigh_edges(raw_disparity: Tensor, config: VerificationConfig) -> Tensor:
    """Return `edge_odds_factor` within three cells of a clearly farther surface, and one elsewhere."""
    farthest = reduce_neighbours(reduce_neighbours(raw_disparity, torch.minimum), torch.minimum, distance=2)
    is_edge = raw_disparity - farthest > (config.edge_fraction * raw_disparity).clamp(min=config.edge_px)
    return 1 + (config.edge_odds_factor - 1) * is_edge.float()


def _find_flying_pixels(disparity: Tensor, validity: Tensor, downscale: Tensor, config: VerificationConfig) -> Tensor:
    """Return a mask of the cells that may interpolate two surfaces. The border of an invalid area counts as an edge."""
    known = disparity.masked_fill(validity > int(Validity.KNOWN), -1)
    largest = reduce_neighbours(known, torch.maximum)
    tolerance = (config.smooth_px_per_downscale * downscale).clamp(min=config.smooth_px)
    is_rough = largest - reduce_neighbours(known, torch.minimum) > tolerance + config.smooth_fraction * known
    # A flying pixel has a nearer neighbour. A cell without one is on the nearer surface, such as a thin pole.
    return is_rough & (known < config.nearest_fraction * reduce_neighbours(largest, torch.maximum, distance=2))
