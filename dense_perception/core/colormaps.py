"""Visualisations of the results, as `(H, W, 3)` uint8 RGB. Unknown values are black.

The colour scale adapts to the values. With `live`, it depends only on the image width, so that video does not flicker.
"""

from collections.abc import Mapping

import cv2
import numpy as np

PANEL_WIDTH_PX = 640


def colorize_flow(flow: np.ndarray, live: bool = False) -> np.ndarray:
    """Encode direction as hue and magnitude as saturation. Zero flow is white."""
    x, y = cv2.split(np.nan_to_num(flow))
    magnitude, angle = cv2.cartToPolar(x, y, angleInDegrees=True)
    full_scale = flow.shape[1] / 25 if live else _estimate_full_scale(magnitude)
    is_valid = np.isfinite(flow[..., 0]).astype(np.float32)
    rgb = cv2.cvtColor(
        cv2.merge([angle, np.minimum(magnitude / np.float32(full_scale), 1), is_valid]), cv2.COLOR_HSV2RGB
    )
    return cv2.convertScaleAbs(rgb, alpha=255)


def colorize_disparity(disparity: np.ndarray, live: bool = False) -> np.ndarray:
    """Encode far as blue and near as red. With `live`, negative values are unknown, as in the node's messages."""
    values = np.maximum(np.nan_to_num(disparity), 0)
    full_scale = disparity.shape[1] / 12 if live else _estimate_full_scale(values)
    colours = cv2.applyColorMap(cv2.convertScaleAbs(values, alpha=240 / full_scale, beta=15), cv2.COLORMAP_TURBO)
    return cv2.cvtColor(colours, cv2.COLOR_BGR2RGB) * (disparity >= 0 if live else np.isfinite(disparity))[..., None]


def draw_superpixels(labels: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return a copy of the RGB `image` with the boundaries of `labels` drawn on it."""
    overlay = image.copy()
    overlay[:, 1:][labels[:, 1:] != labels[:, :-1]] = overlay[1:][labels[1:] != labels[:-1]] = (255, 220, 0)
    return overlay


def tile_images(images: Mapping[str, np.ndarray], column_count: int = 2) -> np.ndarray:
    """Arrange RGB `images`, keyed by title, in a grid. All tiles have the first image's aspect ratio."""
    size = get_panel_size(next(iter(images.values())))
    tiles = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images.values()]
    for tile, title in zip(tiles, images, strict=True):
        tile[:22, :120] = 0
        cv2.putText(
            tile, title.replace("_", " "), (6, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA
        )
    tiles += [0 * tiles[0]] * (-len(tiles) % column_count)
    return np.vstack([np.hstack(tiles[index : index + column_count]) for index in range(0, len(tiles), column_count)])


def get_panel_size(image: np.ndarray) -> tuple[int, int]:
    """Return (width, height). The height is even, as video encoders require."""
    return PANEL_WIDTH_PX, 2 * max(round(image.shape[0] * PANEL_WIDTH_PX / image.shape[1] / 2), 1)


def _estimate_full_scale(values: np.ndarray) -> float:
    """Return the 99th percentile, with a lower bound so that a static camera's noise is not amplified."""
    return max(float(np.percentile(values[::4, ::4], 99)), 4)
