"""A rig's image sequence through the estimator. Disparity runs first, so that the host can use it during the rest."""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

from ..camera.projector import PatternFreeImage
from ..camera.rectified_pair import RectifiedPair
from ..core.results import Disparity, Frame
from ..inference.estimator import EstimateRequest, Estimator
from ..inference.superpixels.postprocessing import SuperpixelCells, finish_superpixels
from ..inference.superpixels.temporal_prior import build_superpixel_prior


class EstimatorStreams:
    """A projector's pattern helps stereo and corrupts flow, so flow then runs on a second, pattern-free stream."""

    def __init__(self, estimator: Estimator) -> None:
        self._estimator = estimator
        self.reset()

    def reset(self) -> None:
        # The estimator's encoding of the previous image, with and without the pattern.
        self._flow_state: object = None
        self._pattern_free_state: object = None
        self._stereo_state: object = None  # of the current image; with it, flow can start in the next frame

    @contextmanager
    def reset_on_error(self) -> Iterator[None]:
        """Reset the streams if the block raises, so that no flow is computed across a failed frame."""
        try:
            yield
        except BaseException:
            self.reset()
            raise

    def estimate_disparity(self, pair: RectifiedPair) -> Disparity:
        """Return the disparity on the estimator's grid. Call `estimate_monocular` next, even for no outputs."""
        request = EstimateRequest(["disparity"], pair.left, pair.right, frame_id=pair.frame_id)
        frame, self._stereo_state = self._estimator.estimate(request)
        assert frame.disparity
        return frame.disparity

    def estimate_monocular(
        self,
        pair: RectifiedPair,
        pattern_free: PatternFreeImage | None,
        outputs: Collection[str],
        superpixel_count: int,
        previous_superpixels: np.ndarray | None = None,
    ) -> Frame:
        """Estimate those of flow and superpixels that are in `outputs`, which follow any `previous_superpixels`."""
        request = EstimateRequest(
            outputs, pair.left, None, superpixel_count, None, pair.frame_id, previous_superpixels is None
        )
        frame, prior = self._run_streams(request, pattern_free), None
        if not isinstance(cells := frame.superpixels, SuperpixelCells):
            return frame
        if frame.flow and previous_superpixels is not None:
            prior = build_superpixel_prior(previous_superpixels, frame.flow.flow, cells.labels.shape)
        superpixels = finish_superpixels(
            cells.labels, cells.embeddings, cells.fine_count, superpixel_count, pair.size, prior
        )
        return dataclasses.replace(frame, superpixels=superpixels)

    def _run_streams(self, request: EstimateRequest, pattern_free: PatternFreeImage | None) -> Frame:
        """On a frame in which the pattern appears or disappears, both streams run, so that no flow is missing."""
        flow_state, pattern_free_state, stereo_state = self._flow_state, self._pattern_free_state, self._stereo_state
        self._stereo_state = self._pattern_free_state = None
        has_flow, was_split = "flow" in request.outputs, pattern_free_state is not None
        requested = {"superpixels"} if was_split and pattern_free else {"superpixels", "flow"}
        request = request._replace(outputs=requested & set(request.outputs), flow_state=flow_state)
        frame, new_state = self._estimator.estimate(request)
        self._flow_state = new_state or stereo_state
        if not has_flow or not (pattern_free or was_split):
            return frame
        image = pattern_free.image if pattern_free else request.left
        flow_result = self._estimator.estimate(EstimateRequest(["flow"], image, flow_state=pattern_free_state))
        self._pattern_free_state = flow_result.flow_state if pattern_free else None
        flow = flow_result.frame.flow if was_split else frame.flow
        return dataclasses.replace(
            frame, flow=pattern_free.mask_pattern_flow(flow, not was_split) if pattern_free and flow else flow
        )
