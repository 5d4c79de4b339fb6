"""perception_node in the namespace /stereo, and Nav2 with the camera as its only range sensor."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare

from dense_perception.ros.launch_actions import (
    STEREO_INPUTS,
    build_node_actions,
    build_scoped_description,
    get_config_path,
)


def generate_launch_description() -> LaunchDescription:
    nav2_path = PathJoinSubstitution([FindPackageShare("nav2_bringup"), "launch", "navigation_launch.py"])
    return build_scoped_description(
        [
            DeclareLaunchArgument(
                "params_file", default_value=get_config_path("nav2_params.yaml"), description="Nav2's parameters."
            ),
            GroupAction(build_node_actions(["perception_node"], STEREO_INPUTS, namespace="stereo", odom_frame="odom")),
            # The camera's namespace is not Nav2's.
            IncludeLaunchDescription(PythonLaunchDescriptionSource(nav2_path), launch_arguments=[("namespace", "")]),
        ]
    )
