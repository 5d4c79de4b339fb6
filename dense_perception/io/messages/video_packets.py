"""The messages of ffmpeg_image_transport and Foxglove, which hold the same video packets as a CompressedImage."""

from typing import Any

from .serialization import MessageFactory

FFMPEG_PACKET_TYPE, COMPRESSED_VIDEO_TYPE = "ffmpeg_image_transport_msgs/FFMPEGPacket", "foxglove_msgs/CompressedVideo"
VIDEO_PACKET_FIELDS = {
    FFMPEG_PACKET_TYPE: "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, uint8 flags, "
    "bool is_bigendian, uint8[] data",
    COMPRESSED_VIDEO_TYPE: "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format",
}
# The last part of an image_transport topic's name -> its message type.
TRANSPORT_TYPES = {
    "compressed": "sensor_msgs/CompressedImage",
    "ffmpeg": FFMPEG_PACKET_TYPE,
    "foxglove": COMPRESSED_VIDEO_TYPE,
}


def strip_transport(topic: str) -> str:
    base_topic, _, transport = topic.rpartition("/")
    return base_topic if transport in TRANSPORT_TYPES else topic


def convert_video_packet(message: Any, message_type: str, factory: MessageFactory) -> Any:
    """Return an FFMPEGPacket or a CompressedVideo as a CompressedImage, and any other message unchanged."""
    if message_type == FFMPEG_PACKET_TYPE:
        header, codec = message.header, message.encoding
    elif message_type == COMPRESSED_VIDEO_TYPE:
        header, codec = factory("std_msgs/Header", stamp=message.timestamp, frame_id=message.frame_id), message.format
    else:
        return message
    return factory(TRANSPORT_TYPES["compressed"], header=header, format=codec, data=message.data)
