"""flow_node and superpixel_node, for a single camera."""

from launch import LaunchDescription

from dense_perception.ros.launch_actions import MONO_INPUTS, build_node_actions, build_scoped_description


def generate_launch_description() -> LaunchDescription:
    return build_scoped_description(build_node_actions(["flow_node", "superpixel_node"], MONO_INPUTS))
