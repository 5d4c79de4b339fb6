"""Utilities of the launch tests. They need launch_testing, which comes with a ROS install."""

import contextlib
import os
import uuid

import launch_testing.actions
import rclpy
from launch import LaunchDescription
from launch.actions import GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import SetRemap

from dense_perception.ros.client import NodeClient
from dense_perception.ros.transport import restrict_discovery_to_localhost
from support.paths import ROOT

NAMESPACE = f"/launch_test_{uuid.uuid4().hex[:8]}"


def build_launch_description(name, **arguments):
    os.environ.setdefault("ROS_DOMAIN_ID", "87")
    restrict_discovery_to_localhost()
    source = PythonLaunchDescriptionSource(str(ROOT / "launch" / name))
    included = IncludeLaunchDescription(
        source, launch_arguments={"namespace": NAMESPACE, "backend": "cpu", **arguments}.items()
    )
    return LaunchDescription(
        [GroupAction([SetRemap("/diagnostics", "diagnostics"), included]), launch_testing.actions.ReadyToTest()]
    )


@contextlib.contextmanager
def open_client(topics):
    context = rclpy.Context()
    context.init()
    node = rclpy.create_node("client", namespace=NAMESPACE, context=context)
    try:
        client = NodeClient(node, None, topics, 5)
        client.wait_until(
            lambda: client.status and all(node.count_publishers(topic) for topic in topics), "the nodes to start"
        )
        yield client
    finally:
        node.destroy_node()
        context.try_shutdown()
