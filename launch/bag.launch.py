"""Plays a bag in a loop into perception_node, and shows the results in RViz."""

from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from dense_perception.ros.launch_actions import (
    SCAN_REMAPPINGS,
    STEREO_INPUTS,
    build_node_actions,
    build_scoped_description,
    get_config_path,
)
from dense_perception.ros.transport import build_transport_environment


def generate_launch_description() -> LaunchDescription:
    play_command = [
        "ros2",
        "bag",
        "play",
        LaunchConfiguration("bag"),
        "--loop",
        "--rate",
        LaunchConfiguration("rate"),
        "--clock",
    ]
    return build_scoped_description(
        [
            DeclareLaunchArgument("bag", description="The bag to play."),
            DeclareLaunchArgument("rate", default_value="1.0", description="The playback rate."),
            DeclareLaunchArgument("rviz", default_value="true", description="Whether to open RViz."),
            DeclareLaunchArgument(
                "fixed_frame", default_value="", description="RViz's fixed frame, such as the left image's."
            ),
            *build_node_actions(["perception_node"], STEREO_INPUTS, use_sim_time="true"),
            ExecuteProcess(
                cmd=play_command, additional_env=build_transport_environment(), output="screen", on_exit=Shutdown()
            ),
            OpaqueFunction(function=_create_rviz_nodes, condition=IfCondition(LaunchConfiguration("rviz"))),
        ]
    )


def _create_rviz_nodes(context: Any) -> list[Node]:
    fixed_frame = LaunchConfiguration("fixed_frame").perform(context)
    rviz_node = Node(
        package="rviz2",
        executable="rviz2",
        namespace=LaunchConfiguration("namespace"),
        arguments=["-d", get_config_path("perception.rviz"), *(["-f", fixed_frame] if fixed_frame else [])],
        remappings=SCAN_REMAPPINGS,
        parameters=[{"use_sim_time": True}],
        additional_env=build_transport_environment(),
    )
    return [rviz_node]
