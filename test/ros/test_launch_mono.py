"""launch/mono.launch.py"""

import unittest

import launch_testing.asserts
import pytest
from rclpy.qos import ReliabilityPolicy
from support.expectations import expect_mono_outputs
from support.launching import build_launch_description, open_client


@pytest.mark.launch_test
def generate_test_description():
    return build_launch_description("mono.launch.py", preset="fast", image="left/image_rect")


class TestMonoLaunch(unittest.TestCase):
    def test_one_camera_gives_flow_and_superpixels(self):
        with open_client(["optical_flow", "superpixels"]) as client:
            publisher = client.image_publishers[0]

            def are_nodes_subscribed():
                """A node resubscribes when it detects a reliable publisher, and may lose a frame meanwhile."""
                endpoints = client.node.get_subscriptions_info_by_topic(publisher.topic_name)
                reliabilities = [endpoint.qos_profile.reliability for endpoint in endpoints]
                return reliabilities == [ReliabilityPolicy.RELIABLE] * 2 and publisher.get_subscription_count() == 2

            client.wait_until(are_nodes_subscribed, "both nodes")
            expect_mono_outputs(client)


@launch_testing.post_shutdown_test()
class TestMonoShutdown(unittest.TestCase):
    def test_sigint_gives_exit_code_zero(self, proc_info):
        launch_testing.asserts.assertExitCodes(proc_info, process="_node", strict_proc_matching=False)
