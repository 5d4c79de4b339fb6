"""launch/perception.launch.py"""

import unittest

import launch_testing.asserts
import pytest
from support.expectations import OUTPUT_TOPICS, expect_stereo_outputs, publish_calibration
from support.launching import build_launch_description, open_client


@pytest.mark.launch_test
def generate_test_description():
    return build_launch_description("perception.launch.py", max_range="8")


class TestStereoLaunch(unittest.TestCase):
    def test_every_output_is_published(self):
        with open_client(OUTPUT_TOPICS) as client:
            publish_calibration(client)
            expect_stereo_outputs(client)


@launch_testing.post_shutdown_test()
class TestStereoShutdown(unittest.TestCase):
    def test_sigint_gives_exit_code_zero(self, proc_info):
        launch_testing.asserts.assertExitCodes(proc_info, process="perception_node", strict_proc_matching=False)
