"""The public API."""

import numbers
import os
from collections.abc import Collection

import numpy as np

from .core.errors import InputError
from .core.images import IntensityRange, Size, check_size, convert_to_rgb
from .core.results import Disparity, Flow, Frame, Matches, Motions, Superpixels
from .core.threads import limit_threads
from .geometry.segmentation import segment_motion
from .inference.backends.base import Backend
from .inference.backends.factory import BACKENDS, open_backend
from .inference.builtin.estimator import NetworkEstimator
from .inference.estimator import OUTPUTS, EstimateRequest, Estimator
from .inference.export.resolution import find_weights
from .inference.external.estimator import ExternalEstimator
from .inference.external.source import read_model_source
from .inference.matching.consistent_matches import find_consistent_matches
from .inference.resizing import resize_disparity, resize_frame
from .inference.shared_estimator import ModelSet, SharedEstimator
from .inference.stage_runner import StageRunner
from .network.presets import get_preset

FLOW_METHODS = ("network", "patchmatch")
DEFAULT_SUPERPIXEL_COUNT = 600
MAX_SUPERPIXEL_COUNT = 20_000


class Perception:
    """Estimates flow, disparity and superpixels from RGB or grey arrays. Threads may share one instance.

    `preset` is `accurate` or `fast`. `backend` is `tensorrt`, `torch` (CUDA), `cpu`, or `auto` for TensorRT where
    available. `weights` is a safetensors file or its directory. `stereo_model` and `flow_model` are ONNX files that
    replace the built-in network. `threads` limits the CPU cores in use, and zero means all; a limit also applies to
    OpenCV in the whole process. `gpu` is the CUDA device index.
    """

    def __init__(
        self,
        preset: str = "accurate",
        backend: str = "auto",
        weights: str | os.PathLike[str] | None = None,
        *,
        stereo_model: str | os.PathLike[str] | None = None,
        flow_model: str | os.PathLike[str] | None = None,
        threads: int = 0,
        gpu: int = 0,
    ) -> None:
        get_preset(preset)
        _check_runtime_arguments(backend, threads, gpu)
        resolved_weights = find_weights(weights)
        files = {"disparity": stereo_model, "flow": flow_model}
        sources = {output: read_model_source(file) for output, file in files.items() if file}

        open_named_backend = self._open_backend  # a closure over `self` would create a reference cycle

        def open_models(name: str) -> ModelSet:
            opened_backend = open_named_backend(name, int(threads), int(gpu))
            external = {output: ExternalEstimator(opened_backend, source, output) for output, source in sources.items()}
            return ModelSet(
                opened_backend,
                NetworkEstimator(opened_backend, resolved_weights, resolved_weights.manifest.presets[preset]),
                external,
                StageRunner(opened_backend),
            )

        self.preset, self.threads = preset, int(threads)
        self._estimator = SharedEstimator(backend, open_models)
        if threads:
            limit_threads(int(threads))

    @staticmethod
    def _open_backend(name: str, threads: int, gpu: int) -> Backend:
        return open_backend(name, threads, gpu)

    @property
    def estimator(self) -> SharedEstimator:
        """The estimator, which reports its outputs, their resolution, and the disparity search range."""
        return self._estimator

    @property
    def backend(self) -> str:
        """The name of the backend in use. With `auto` it may change to `cpu` at any frame."""
        return self._estimator.models.backend.name

    @property
    def fallback_reason(self) -> str | None:
        """The reason why `auto` fell back to the CPU, or None."""
        return self._estimator.fallback_reason

    def flow(self, first: np.ndarray, second: np.ndarray, method: str = "network") -> Flow:
        """Estimate the flow from `first` to `second`, on `first`. The `patchmatch` method interpolates `matches`."""
        if method not in FLOW_METHODS:
            raise InputError(f"the method is {method!r}, and must be {' or '.join(FLOW_METHODS)}")
        if method == "patchmatch":
            from .inference.matching.interpolation import interpolate_flow  # scipy is slow to import

            matches, ((image,), _) = self.matches(first, second), convert_to_rgb([("the first image", first)])
            count = min(max(image[..., 0].size // 200, 4), 2000)
            return interpolate_flow(matches, image, self.superpixels(image, count).labels)
        (first, second), _ = convert_to_rgb([("the first image", first), ("the second image", second)])
        # The estimator's flow is defined on the current frame, so the pair is passed in reverse order.
        backward = self._estimator.estimate_flow(previous=second, current=first)
        return Flow(np.negative(backward.flow, out=backward.flow), backward.confidence)

    def disparity(self, left: np.ndarray, right: np.ndarray) -> Disparity:
        """Estimate the disparity of a rectified pair. `estimator.max_disparity` returns the search range."""
        (left, right), _ = convert_to_rgb([("the left image", left), ("the right image", right)])
        return resize_disparity(self._estimator.estimate_disparity(left, right), left.shape[:2])

    def superpixels(self, image: np.ndarray, count: int = DEFAULT_SUPERPIXEL_COUNT) -> Superpixels:
        superpixels = self.stream(["superpixels"], count).push(image).superpixels
        assert superpixels
        return superpixels

    def matches(self, first: np.ndarray, second: np.ndarray) -> Matches:
        """Find sparse, forward-backward consistent matches at any displacement."""
        images, _ = convert_to_rgb([("the first image", first), ("the second image", second)])
        return find_consistent_matches(images, [self.descriptors(image) for image in images])

    def motions(self, first: np.ndarray, second: np.ndarray) -> Motions:
        """Segment the pixels of `first` into ego-motion and independently moving objects."""
        flow = self.flow(first, second)
        return segment_motion(flow, self.estimator.get_downscale_factor("flow", first.shape[:2]))

    def descriptors(self, image: np.ndarray) -> list[np.ndarray]:
        """Return a pyramid of `(h, w, 24)` float32 unit vectors. Its finest cells are 4 px of the working size."""
        (rgb,), _ = convert_to_rgb([("the image", image)])
        return self._estimator.compute_descriptors(rgb)

    def stream(self, outputs: Collection[str] = OUTPUTS, count: int = DEFAULT_SUPERPIXEL_COUNT) -> "Stream":
        """Create a video stream, which encodes each frame once. `count` is the number of superpixels."""
        return Stream(self._estimator, outputs, count)

    def prepare(
        self,
        height: int,
        width: int,
        outputs: Collection[str] = OUTPUTS,
        count: int = DEFAULT_SUPERPIXEL_COUNT,
        *,
        wait: bool = True,
    ) -> bool:
        """Compile for this image size ahead of the first image. Returns whether all `outputs` are ready.

        With `wait=False`, missing outputs compile in the background while frames are processed; poll on each frame.
        """
        check_size(height, width, "the image")
        check_request(outputs, count, (height, width))
        size, count = (int(height), int(width)), int(count)
        if not wait:
            missing = [output for output in outputs if not self._estimator.prepare_in_background(output, size, count)]
            return not missing
        for output in outputs:
            self._estimator.prepare(output, size, count)
        return True


class Stream:
    """`outputs` and `count` may be changed between frames."""

    def __init__(self, estimator: Estimator, outputs: Collection[str], count: int) -> None:
        check_request(outputs, count)
        self.outputs, self.count = outputs, count
        self._estimator = estimator
        self._previous: object = None
        self._intensity_range: IntensityRange | None = None

    def reset(self) -> None:
        """Discard the previous frame, so that no flow is computed across a gap."""
        self._previous = self._intensity_range = None

    def push(self, left: np.ndarray, right: np.ndarray | None = None) -> Frame:
        """Process the next frame. Flow needs a previous frame of the same size, and disparity needs `right`."""
        named_images = (
            [("the image", left)] if right is None else [("the left image", left), ("the right image", right)]
        )
        images, self._intensity_range = convert_to_rgb(named_images, self._intensity_range)
        check_request(self.outputs, self.count, images[0].shape[:2])
        left, right = images[0], None if right is None else images[1]
        outputs = [output for output in self.outputs if output != "disparity" or right is not None]
        previous, self._previous = self._previous, None  # a failed frame also counts as a gap
        frame, self._previous = self._estimator.estimate(
            EstimateRequest(outputs, left, right, int(self.count), previous)
        )
        return resize_frame(frame, left.shape[:2])


def _check_runtime_arguments(backend: str, threads: int, gpu: int) -> None:
    if backend not in ("auto", *BACKENDS):
        raise InputError(f"the backend is {backend!r}, and must be one of auto, {', '.join(BACKENDS)}")
    for name, value in (("threads", threads), ("gpu", gpu)):
        if not isinstance(value, numbers.Integral) or value < 0:
            raise InputError(f"{name} is {value!r}, and must be an integer from 0")


def check_request(outputs: Collection[str], count: int, size: Size | None = None) -> None:
    if isinstance(outputs, str) or not set(outputs) <= set(OUTPUTS):
        raise InputError(f"the outputs are {outputs!r}, and must be a list of some of {', '.join(OUTPUTS)}")
    max_count = (
        min(MAX_SUPERPIXEL_COUNT, size[0] * size[1] // 4) if size and "superpixels" in outputs else MAX_SUPERPIXEL_COUNT
    )
    if not isinstance(count, numbers.Integral) or not 1 <= count <= max_count:
        raise InputError(f"the superpixel count is {count!r}, and must be an integer from 1 to {max_count}")
