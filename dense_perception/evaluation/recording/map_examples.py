"""Images of a method's map for the report, each beside the camera's image."""

import numpy as np

from ...io.messages.map import OCCUPANCY_TOPIC
from ...io.messages.result import SceneResult
from ...io.messages.top_view import TopViewRenderer
from ...io.messages.topics import build_topic_message
from ...io.recordings.recording import make_message
from ...mapping.map_snapshot import UNKNOWN
from ..metric_accumulator import THUMBNAIL_WIDTH_PX, encode_thumbnail
from .log import MAP_EXAMPLE, FailureExample, select_worst_examples

SAMPLE_INTERVAL_S = 5.0
IMAGE_SIZE = THUMBNAIL_WIDTH_PX, 3 * THUMBNAIL_WIDTH_PX // 4


class MapExampleCollector:
    """Samples the last map of every interval, and keeps those with the most known cells."""

    def __init__(self, method: str) -> None:
        self._method, self._examples = method, list[FailureExample]()
        self._latest: tuple[SceneResult, float] | None = None

    def add_result(self, result: SceneResult, seconds: float) -> None:
        if result.scene.map and not result.scene.faults:
            if self._latest and self._latest[1] // SAMPLE_INTERVAL_S != seconds // SAMPLE_INTERVAL_S:
                self._examples = self.list_examples()
            self._latest = result, seconds

    def list_examples(self) -> list[FailureExample]:
        return select_worst_examples([*self._examples, self._render_example(*self._latest)] if self._latest else [])

    def _render_example(self, result: SceneResult, seconds: float) -> FailureExample:
        assert result.scene.map
        messages = (build_topic_message(name, result, make_message) for name in (OCCUPANCY_TOPIC, "scan", "objects"))
        top_view = TopViewRenderer().draw_frame(IMAGE_SIZE, result.scene.map.pose, *messages)
        return FailureExample(
            kind=MAP_EXAMPLE,
            method=self._method,
            seconds=seconds,
            weight=int(np.count_nonzero(result.scene.map.occupancy != UNKNOWN)),
            captions=["the left image", "top view"],
            pictures=[encode_thumbnail(result.scene.image), encode_thumbnail(top_view)],
        )
