"""Classical baselines: OpenCV's DIS and SGBM, and scikit-image's SLIC."""

from collections.abc import Callable

import cv2
import numpy as np

from ..core.results import Disparity, Flow, Superpixels
from ..perception import DEFAULT_SUPERPIXEL_COUNT

StepFunction = Callable[[np.ndarray, np.ndarray], object]
SGBM_DISPARITY_RANGE_PX = 192


def _to_grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _create_dis() -> cv2.DISOpticalFlow:
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)


def _create_sgbm(disparity_count: int, channel_count: int) -> cv2.StereoSGBM:
    """Create SGBM in its fastest mode, with the penalties that OpenCV suggests for a block size of 3."""
    checks = {"disp12MaxDiff": 1, "uniquenessRatio": 10, "speckleWindowSize": 100, "speckleRange": 2}
    mode = cv2.STEREO_SGBM_MODE_SGBM_3WAY
    return cv2.StereoSGBM.create(
        0, disparity_count, 3, 72 * channel_count, 288 * channel_count, preFilterCap=31, mode=mode, **checks
    )


def _run_slic(image: np.ndarray, count: int) -> np.ndarray:
    from skimage.segmentation import slic

    return slic(image, count, compactness=15, start_label=0)


class ClassicalBaseline:
    """The baselines configured for accuracy, with the interface of `Perception`."""

    def flow(self, first: np.ndarray, second: np.ndarray) -> Flow:
        flow = _create_dis().calc(_to_grey(first), _to_grey(second), None)  # type: ignore[call-overload]
        return Flow(flow, np.ones(first.shape[:2], np.float32))

    def disparity(self, left: np.ndarray, right: np.ndarray) -> Disparity:
        """Run SGBM. Holes get the smaller of the two nearest disparities in their row, and zero confidence."""
        # Without padding, SGBM has no output within its disparity range of the left edge.
        padded_images = (
            np.pad(image, ((0, 0), (SGBM_DISPARITY_RANGE_PX, 0), (0, 0)), "edge") for image in (left, right)
        )
        disparity = _create_sgbm(SGBM_DISPARITY_RANGE_PX, 3).compute(*padded_images)[
            :, SGBM_DISPARITY_RANGE_PX:
        ] / np.float32(16)
        is_valid, columns = disparity >= 0, np.arange(1, disparity.shape[1] + 1)
        padded = np.pad(disparity, ((0, 0), (1, 1)), constant_values=np.inf)
        left_indices = np.maximum.accumulate(np.where(is_valid, columns, 0), 1)
        right_indices = np.minimum.accumulate(np.where(is_valid, columns, len(columns) + 1)[:, ::-1], 1)[:, ::-1]
        filled = np.minimum(*(np.take_along_axis(padded, index, 1) for index in (left_indices, right_indices)))
        return Disparity(np.nan_to_num(filled, posinf=0), is_valid.astype(np.float32))

    def superpixels(self, image: np.ndarray, count: int = DEFAULT_SUPERPIXEL_COUNT) -> Superpixels:
        """Run SLIC. It returns fewer segments than requested, so use the result whose count is closest to `count`."""
        candidates = [_run_slic(image, int(count * factor)) for factor in (1, 1.15, 1.3)]
        return Superpixels(min(candidates, key=lambda labels: abs(labels.max() + 1 - count)))


def create_timing_baselines() -> dict[str, StepFunction]:
    """Return step functions over a stereo stream, configured for speed: SGBM uses grey images and 128 disparities."""
    dis, sgbm, recent_images = _create_dis(), _create_sgbm(128, 1), []

    def run_dis(left: np.ndarray, _: np.ndarray) -> object:
        recent_images.append(_to_grey(left))
        del recent_images[:-2]
        return dis.calc(recent_images[0], recent_images[-1], None)  # type: ignore[call-overload]

    return {
        "DIS": run_dis,
        "SGBM": lambda left, right: sgbm.compute(_to_grey(left), _to_grey(right)),
        "SLIC": lambda left, _: _run_slic(left, DEFAULT_SUPERPIXEL_COUNT),
    }
