"""launch/stereo_image_proc.launch.py"""

import unittest

import pytest
from support.expectations import PERIOD_NS, expect_wall, publish_calibration
from support.launching import build_launch_description, open_client
from support.scenes import render_wall


@pytest.mark.launch_test
def generate_test_description():
    arguments = dict(left_namespace="right", right_namespace="left", launch_image_proc="False", disparity_range="128")
    return build_launch_description("stereo_image_proc.launch.py", preset="fast", **arguments)


class TestStereoImageProcLaunch(unittest.TestCase):
    def test_namespace_arguments_remap_the_camera_topics(self):
        with open_client(["disparity"]) as client:
            client.info_publishers.reverse()
            publish_calibration(client)
            client.send_pair(*reversed(render_wall()), PERIOD_NS)
            expect_wall(client.receive_results(PERIOD_NS, first=True)["disparity"])
