"""Builders of TF messages."""

from scipy.spatial.transform import Rotation

from dense_perception.io.messages.serialization import build_header
from dense_perception.io.messages.transforms import TF_MESSAGE_TYPE, TransformTree
from dense_perception.io.recordings.recording import make_message

OPTICAL_ROTATION = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def make_tf_message(parent, child, translation=(0, 0, 0), rotation=None, stamp_ns=0):
    quaternion = (rotation or Rotation.identity()).as_quat()
    transform = make_message(
        "geometry_msgs/Transform",
        translation=make_message("geometry_msgs/Vector3", **dict(zip("xyz", translation, strict=True))),
        rotation=make_message("geometry_msgs/Quaternion", **dict(zip("xyzw", quaternion, strict=True))),
    )
    header = build_header(make_message, stamp_ns, parent)
    stamped = make_message("geometry_msgs/TransformStamped", header=header, child_frame_id=child, transform=transform)
    return make_message(TF_MESSAGE_TYPE, transforms=[stamped])


def build_tree(*messages):
    tree = TransformTree()
    for message in messages:
        tree.add_message(message)
    return tree
