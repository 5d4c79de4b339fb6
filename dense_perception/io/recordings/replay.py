"""Replays the frames of a recording with the same synchronization as the node."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ...camera.camera_model import Camera
from ...camera.raw_detection import RawImageDetector
from ...core.errors import InputError
from ...settings import Settings
from ..messages.calibration import build_calibration, parse_camera_info
from ..messages.decoding import decode_image_message
from ..messages.input_stage import InputStage
from ..messages.synchronization import NS_PER_S, StereoMessagePair, StereoSynchronizer
from .cameras import CameraSetup
from .input_reader import InputReader
from .recording import MAX_TIME_NS, Recording, read_last_message

RAW_DETECTION_PAIR_COUNT = 3  # pairs inspected to distinguish raw from rectified images


class RecordedFrame(NamedTuple):
    pair: StereoMessagePair
    cameras: tuple[Camera | None, ...]  # the calibration in effect at this frame
    time_ns: int  # recording time of the later image


class Replay:
    def __init__(
        self, recording: Recording, cameras: CameraSetup, start: float = 0, duration: float = math.inf
    ) -> None:
        """`start` and `duration` are in seconds, from the recording's first message."""
        length_s = (recording.end_ns - recording.start_ns) / NS_PER_S
        if not 0 <= start < length_s or not duration > 0:
            raise InputError(
                f"the time range starts at {start:g} s and lasts {duration:g} s, but the recording has {length_s:.1f} s"
            )
        self.recording, self.cameras = recording, cameras
        self.start_ns = recording.start_ns + round(start * NS_PER_S)
        self.stop_ns = MAX_TIME_NS if duration > length_s else self.start_ns + round(duration * NS_PER_S)
        fraction = min(duration, length_s - start) / length_s
        self.expected_frame_count = math.ceil(fraction * recording.topics[cameras.image_topics[0]].message_count)
        self.synchronizer = StereoSynchronizer(0)
        self.settings = Settings()  # its frames are read from TF
        self.sensor_topics: dict[str, str] = {}  # the recording's topic for each optional input

    def iter_frames(self, tolerance_s: float, stereo: bool = True) -> Iterator[RecordedFrame]:
        """Yield the frames in the time range. The first CameraInfo of a camera also applies to earlier images."""
        has_inputs = self.settings.base_frame or self.settings.odom_frame or self.sensor_topics
        reader = InputReader(self.recording, self.settings, self.sensor_topics, self.start_ns) if has_inputs else None
        for frame in self._read_frames(tolerance_s, stereo):
            yield frame._replace(pair=reader.attach_inputs(frame.pair, frame.time_ns)) if reader else frame

    def _read_frames(self, tolerance_s: float, stereo: bool) -> Iterator[RecordedFrame]:
        image_topics = self.cameras.image_topics if stereo else self.cameras.image_topics[:1]
        info_topics = self.cameras.info_topics
        cameras, input_stage = list(self.cameras.calibrations), InputStage(tolerance_s, self.cameras.layout)
        self.synchronizer, is_left_only, time_ns = input_stage.synchronizer, len(image_topics) == 1, self.start_ns
        available_info_topics = [topic for topic in info_topics if topic]
        for topic in available_info_topics:
            if info := read_last_message(self.recording, topic, before_ns=self.start_ns):
                cameras[info_topics.index(topic)] = parse_camera_info(info)
        for topic, time_ns, message in self.recording.read_messages(
            [*image_topics, *available_info_topics], self.start_ns, self.stop_ns
        ):
            if topic in available_info_topics:
                cameras[info_topics.index(topic)] = parse_camera_info(message)
            else:
                pairs = input_stage.add_message(message, topic == image_topics[0], is_left_only)
                yield from (RecordedFrame(pair, tuple(cameras), time_ns) for pair in pairs)
        yield from (RecordedFrame(pair, tuple(cameras), time_ns) for pair in input_stage.flush(is_left_only))

    def is_raw(self, tolerance_s: float) -> bool:
        """Return whether the pair needs rectification, from the calibration and topic names, then from the images."""
        if not self.cameras.may_be_raw:
            return False
        detector = RawImageDetector()
        for pair, cameras, _ in itertools.islice(self.iter_frames(tolerance_s), RAW_DETECTION_PAIR_COUNT):
            with contextlib.suppress(InputError):
                if not detector.is_raw(
                    decode_image_message(pair.left, ""),
                    decode_image_message(pair.right, ""),
                    build_calibration(cameras),
                ):
                    return False
        return True

    def describe_pairing_failure(self) -> str:
        left, right = self.synchronizer.left, self.synchronizer.right
        if left.pending and right.pending:
            skew_s = self.synchronizer.compute_skew_ns() / NS_PER_S
            return f"the stamps of a pair are {skew_s:.3f} s apart: see --sync-tolerance"
        return "there is no frame in the time range"
