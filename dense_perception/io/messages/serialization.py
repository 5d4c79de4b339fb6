"""Converts between arrays and the fields of ROS messages."""

from collections.abc import Sequence
from typing import Any, Protocol

import cv2
import numpy as np

from .synchronization import NS_PER_S

POINT_FIELD_TYPES = {"<i4": 5, "<u4": 6, "<f4": 7}  # sensor_msgs/PointField datatypes
OUTPUT_ENCODINGS = {
    ("float32", 1): "32FC1",
    ("float32", 2): "32FC2",
    ("int32", 1): "32SC1",
    ("uint8", 1): "mono8",
    ("uint8", 3): "rgb8",
    ("uint16", 1): "16UC1",
    ("uint16", 3): "rgb16",
}


class MessageFactory(Protocol):
    def __call__(self, message_type: str, **fields: Any) -> Any:
        """Create a message of a type such as `sensor_msgs/Image`. `data` and `ranges` are passed as arrays."""


def build_header(factory: MessageFactory, stamp_ns: int, frame_id: str = "camera") -> Any:
    seconds, nanoseconds = divmod(stamp_ns, NS_PER_S)
    return factory(
        "std_msgs/Header", stamp=factory("builtin_interfaces/Time", sec=seconds, nanosec=nanoseconds), frame_id=frame_id
    )


def build_image_fields(header: Any, values: np.ndarray) -> dict[str, Any]:
    height, width, channels = np.atleast_3d(values).shape
    encoding, step = OUTPUT_ENCODINGS[values.dtype.name, channels], width * channels * values.itemsize
    return dict(header=header, height=height, width=width, encoding=encoding, is_bigendian=0, step=step, data=values)


def view_as_array(message: Any) -> np.ndarray:
    """Return a view of the pixels of an Image or DisparityImage whose encoding is in `OUTPUT_ENCODINGS`."""
    image = getattr(message, "image", message)
    name, channels = next(layout for layout, name in OUTPUT_ENCODINGS.items() if name == image.encoding)
    dtype = np.dtype(name).newbyteorder(">" if image.is_bigendian else "<")
    strides = image.step, channels * dtype.itemsize, dtype.itemsize
    values = np.ndarray((image.height, image.width, channels), dtype, image.data, strides=strides)
    return values[..., 0] if channels == 1 else values


def attach_field_names(points: np.ndarray, field_names: str) -> np.ndarray:
    """Return (H, W, C) or (N, C) `points` as an (H, W) or (N,) structured array of float32 fields."""
    return np.ascontiguousarray(points, np.float32).view([(name, "<f4") for name in field_names.split()])[..., 0]


def build_cloud_fields(factory: MessageFactory, header: Any, points: Any) -> dict[str, Any]:
    """Build PointCloud2 fields from an (H, W) or (N,) structured array."""
    (height, width), dtype = np.atleast_2d(points).shape, points.dtype
    fields = [
        factory(
            "sensor_msgs/PointField", name=name, offset=offset, datatype=POINT_FIELD_TYPES[field_dtype.str], count=1
        )
        for name, (field_dtype, offset) in dtype.fields.items()
    ]
    sizes = dict(height=height, width=width, point_step=dtype.itemsize, row_step=dtype.itemsize * width)
    is_dense = points.ndim == 1 and not any(np.isnan(points[name]).any() for name in dtype.names)
    return dict(header=header, fields=fields, is_bigendian=False, is_dense=is_dense, data=points, **sizes)


def unpack_points(cloud: Any) -> Any:
    """Return the points of one of our clouds as a structured array: (H, W) if it is organised, otherwise (N,)."""
    dtypes = {datatype: name for name, datatype in POINT_FIELD_TYPES.items()}
    points = np.frombuffer(cloud.data, [(field.name, dtypes[field.datatype]) for field in cloud.fields])
    return points.reshape(cloud.height, cloud.width) if cloud.height > 1 else points


def pack_coloured_points(points: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Pack (H, W, 3) `points` and a uint8 RGB `image` into (H, W, 4) float32: x, y, z and PCL's packed colour."""
    packed = cv2.cvtColor(image, cv2.COLOR_RGB2BGRA)
    packed[..., 3] = 0  # with an alpha of 255, many colours would be NaN as floats
    return cv2.merge([points, packed.view(np.float32)])


def build_roi(factory: MessageFactory, height: int = 0, width: int = 0) -> Any:
    return factory("sensor_msgs/RegionOfInterest", x_offset=0, y_offset=0, height=height, width=width, do_rectify=False)


def build_camera_info_fields(
    factory: MessageFactory, header: Any, size: Sequence[int], projection: np.ndarray
) -> dict[str, Any]:
    """Build the CameraInfo fields of a rectified camera from its (3, 4) `projection` matrix."""
    matrices = dict(d=np.zeros(5), k=projection[:, :3].ravel(), r=np.eye(3).ravel(), p=projection.ravel())
    geometry = dict(height=size[0], width=size[1], binning_x=0, binning_y=0, roi=build_roi(factory))
    return dict(header=header, distortion_model="plumb_bob", **matrices, **geometry)
