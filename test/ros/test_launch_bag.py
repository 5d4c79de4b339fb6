"""launch/bag.launch.py"""

import tempfile
import unittest
from pathlib import Path

import launch_testing.asserts
import pytest
from support.bags import generate_stereo_entries, render_moving_wall, write_bag
from support.expectations import expect_wall
from support.launching import NAMESPACE, build_launch_description, open_client
from support.scenes import SIZE


@pytest.mark.launch_test
def generate_test_description():
    bag_directory = tempfile.TemporaryDirectory()
    entries = [
        (topic.replace("/stereo", NAMESPACE), *rest)
        for topic, *rest in generate_stereo_entries(render_moving_wall(10, SIZE))
    ]
    bag = write_bag(Path(bag_directory.name, "a bag"), entries, "SQLITE3", version=8)
    description = build_launch_description("bag.launch.py", bag=str(bag), preset="fast", rviz="false")
    return description, {"bag_directory": bag_directory}  # the reference prevents its deletion


class TestBagLaunch(unittest.TestCase):
    def test_the_wall_depth_is_correct_until_the_bag_loops(self):
        with open_client(["disparity"]) as client:
            stamps = []
            while sorted(stamps) == stamps:
                client.wait_until(lambda: client.results, "a disparity")
                stamp, messages = client.results.popitem()
                expect_wall(messages["disparity"])
                stamps.append(stamp)


@launch_testing.post_shutdown_test()
class TestBagShutdown(unittest.TestCase):
    def test_sigint_gives_exit_code_zero(self, proc_info):
        launch_testing.asserts.assertExitCodes(proc_info, process="perception_node", strict_proc_matching=False)
