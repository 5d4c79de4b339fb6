"""perception_node, for a stereo camera."""

from launch import LaunchDescription

from dense_perception.ros.launch_actions import STEREO_INPUTS, build_node_actions, build_scoped_description


def generate_launch_description() -> LaunchDescription:
    return build_scoped_description(build_node_actions(["perception_node"], STEREO_INPUTS))
