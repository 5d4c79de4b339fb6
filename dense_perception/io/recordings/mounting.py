"""Reads the camera-to-ground extrinsics from the TF messages of a recording."""

import contextlib

from ...core.errors import InputError
from ...core.files import validate_model
from ...settings import Settings
from ..messages.transforms import TF_MESSAGE_TYPE, TransformTree
from .recording import Recording, read_first_message


def read_tf_tree(recording: Recording, frame: str, reference: str) -> TransformTree:
    """Return the TF tree from the time at which it first connects the two frames, or else from the recording's end."""
    tree = TransformTree()
    topics = [topic for topic, info in recording.topics.items() if info.message_type == TF_MESSAGE_TYPE]
    for record in recording.read_messages(topics):
        tree.add_message(record.message)
        with contextlib.suppress(InputError):
            tree.compute_pose(frame, reference)
            break
    return tree


def apply_tf_extrinsics(settings: Settings, recording: Recording, left_topic: str) -> Settings:
    """If `base_frame` is set, return `settings` with the first extrinsics in TF. Raises InputError if absent."""
    if not settings.base_frame or (image := read_first_message(recording, left_topic)) is None:
        return settings
    frame = image.header.frame_id
    extrinsics = read_tf_tree(recording, frame, settings.base_frame).compute_ground_extrinsics(settings, frame)
    return validate_model(Settings, settings.model_dump(exclude_unset=True) | extrinsics, "the extrinsics in TF")
