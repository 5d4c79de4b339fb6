"""Conversion of the cameras' input images to the rectified pair that is matched."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from ..core.errors import CalibrationError
from ..core.images import IntensityRange, Size, check_image, convert_to_rgb
from .calibration import Calibration
from .image_rotation import ImageRotation
from .pinhole import StereoCamera
from .rectification import Rectifier

SIDES = ("left", "right")


@dataclass(frozen=True, eq=False)
class RectifiedPair:
    """Rectified `(H, W, 3)` uint8 RGB images. `right` is translated so that disparity at infinity is near zero."""

    left: np.ndarray
    right: np.ndarray | None
    input_images: tuple[np.ndarray, ...]  # the unprocessed camera images
    intensity_range: IntensityRange | None  # for images of more than 8 bits
    rectifier: Rectifier | None  # the left camera's, if the images were raw or rotated
    camera: StereoCamera | None  # None without a right image, or without a calibration
    frame_id: object = field(default_factory=object)  # identifies the left image to the estimator

    @cached_property
    def grey_images(self) -> list[np.ndarray]:
        """The `images` as new `(H, W)` uint8 arrays."""
        return [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in self.images]

    @property
    def size(self) -> Size:
        return self.left.shape[0], self.left.shape[1]

    @property
    def image_rotation(self) -> ImageRotation:
        """The rotation that was applied to the images and to `camera`, for a vertical pair."""
        return self.rectifier.image_rotation if self.rectifier else ImageRotation.NONE

    @property
    def images(self) -> list[np.ndarray]:
        return [self.left] if self.right is None else [self.left, self.right]

    @property
    def disparity_at_infinity(self) -> float:
        """The subpixel remainder of the principal point offset. Disparity is the raw disparity minus this value."""
        offset = self.camera.principal_offset if self.camera else 0.0
        return offset - round(offset)


def rectify_pair(
    left: np.ndarray,
    right: np.ndarray | None,
    calibration: Calibration | None,
    raw: bool,
    intensity_range: IntensityRange | None = None,
) -> RectifiedPair:
    """Rectify the images if they are `raw`, rotate a vertical pair, and convert to 8 bits.

    `intensity_range` is the previous frame's, and is reused where possible so that high-bit-depth images do not
    flicker. Raises InputError for an invalid image, and CalibrationError if `calibration` does not fit the images.
    """
    check_image(left, "the left image")
    input_images = (left,) if right is None else (left, right)
    rectifier = camera = None
    if raw and calibration is None:
        raise CalibrationError("rectification needs a calibration")
    if calibration and (raw or calibration.turn):
        rectifier = Rectifier.from_camera(calibration.left, left.shape[:2], "left", raw, calibration.turn)
        left = rectifier(left)
    if right is None:
        (left,), intensity_range = convert_to_rgb([("the left image", left)], intensity_range)
        return RectifiedPair(
            left=left,
            right=None,
            input_images=input_images,
            intensity_range=intensity_range,
            rectifier=rectifier,
            camera=None,
        )

    check_image(right, "the right image")
    if calibration:
        camera = calibration.stereo_camera(input_images[0].shape[:2], right.shape[:2])
        if rectifier and calibration.right:
            right = Rectifier.from_camera(calibration.right, right.shape[:2], "right", raw, calibration.turn)(right)
    (left, right), intensity_range = convert_to_rgb(
        [("the left image", left), ("the right image", right)], intensity_range
    )
    if camera:
        # The search starts at zero disparity. An integer translation causes no blur.
        right = _shift_columns(right, round(camera.principal_offset))
    return RectifiedPair(
        left=left,
        right=right,
        input_images=input_images,
        intensity_range=intensity_range,
        rectifier=rectifier,
        camera=camera,
    )


def _shift_columns(image: np.ndarray, offset: int) -> np.ndarray:
    """Translate `image` right by `offset` pixels, or left if negative, replicating the border."""
    if not offset:
        return image
    left_padding, right_padding = max(offset, 0), max(-offset, 0)
    return cv2.copyMakeBorder(
        image[:, right_padding : image.shape[1] - left_padding], 0, 0, left_padding, right_padding, cv2.BORDER_REPLICATE
    )
