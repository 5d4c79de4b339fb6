"""stereo_node with the launch arguments of stereo_image_proc. Like that package, it expects raw images by default."""

from launch import LaunchDescription

from dense_perception.ros.launch_actions import STEREO_INPUTS, build_node_actions, build_scoped_description


def generate_launch_description() -> LaunchDescription:
    return build_scoped_description(build_node_actions(["stereo_node"], STEREO_INPUTS, launch_image_proc="true"))
