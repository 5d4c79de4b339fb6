"""Reads TF and the optional sensors of a recording alongside its frames."""

from collections.abc import Mapping

from ...core.errors import InputError
from ...settings import Settings
from ..messages.robot_inputs import INPUT_TIMEOUT_S, SENSOR_TYPES, RobotInputs
from ..messages.samples import HISTORY_NS, MAX_GAP_NS
from ..messages.synchronization import NS_PER_S, StereoMessagePair, get_stamp_ns
from ..messages.transforms import TF_MESSAGE_TYPE, TF_STATIC_TOPIC, TF_TOPIC
from .cameras import resolve_topic
from .recording import Recording


def find_sensor_topics(recording: Recording, names: Mapping[str, str | None], left_topic: str) -> dict[str, str]:
    """Return the recording's topic for each optional input in `names`. An empty name omits the input.

    For None, it is the topic that the node would subscribe to in the innermost namespace of `left_topic` that has one.
    """
    topics, namespaces = {}, left_topic.split("/")
    for key, name in names.items():
        candidates = ("/".join([*namespaces[:count], key]) for count in reversed(range(len(namespaces))))
        matches = (topic for topic in candidates if recording.topics.get(topic, [""])[0] == SENSOR_TYPES[key])
        if name := next(matches, "") if name is None else name:
            topics[key] = resolve_topic(recording, name, SENSOR_TYPES[key])
    return topics


class InputReader:
    def __init__(
        self, recording: Recording, settings: Settings, sensor_topics: Mapping[str, str], start_ns: int
    ) -> None:
        topics = {topic for topic, info in recording.topics.items() if info.message_type == TF_MESSAGE_TYPE}
        if settings.odom_frame and not topics:
            raise InputError(f"odom_frame is {settings.odom_frame!r}, and the recording has no {TF_MESSAGE_TYPE} topic")
        static_topics = {topic for topic in topics if topic.endswith(TF_STATIC_TOPIC.lstrip("/"))}
        self._inputs, self._sensors, self._time_ns = RobotInputs(settings), list(sensor_topics), 0
        for record in recording.read_messages(static_topics):
            self._inputs.add_message(TF_STATIC_TOPIC, record.message)
        self._keys = dict.fromkeys(topics - static_topics, TF_TOPIC) | {
            name: key for key, name in sensor_topics.items()
        }
        self._records = recording.read_messages(self._keys, max(start_ns - HISTORY_NS, 0))
        self._needs_base = bool(settings.base_frame)

    def attach_inputs(self, pair: StereoMessagePair, time_ns: int) -> StereoMessagePair:
        """Return `pair`, which was recorded at `time_ns`, with the inputs at its stamp. Call it in time order."""
        deadline_ns = time_ns + MAX_GAP_NS + round(INPUT_TIMEOUT_S * NS_PER_S)
        while self._time_ns < time_ns and self._read_message():
            pass
        while not self._is_complete(attached := self._inputs.attach_inputs(pair)):
            if self._time_ns > deadline_ns or not self._read_message():
                break
        return attached

    def _is_complete(self, pair: StereoMessagePair) -> bool:
        is_pending = any(self._inputs.buffers[key].get_lag_ns(get_stamp_ns(pair.left)) > 0 for key in self._sensors)
        return not (is_pending or pair.pose_error or (self._needs_base and pair.base_from_camera is None))

    def _read_message(self) -> bool:
        """Return False at the end of the recording."""
        if record := next(self._records, None):
            self._inputs.add_message(self._keys[record.topic], record.message)
            self._time_ns = record.time_ns
        return record is not None
