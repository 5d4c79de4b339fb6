"""Starting and stopping a node."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Collection

import rclpy
from rclpy.exceptions import ParameterException
from rclpy.signals import SignalHandlerOptions

from ..core.errors import PerceptionError
from ..core.memory import tune_allocator
from ..inference.backends.base import log
from ..perception import OUTPUTS
from .multi_rig import read_rig_namespaces
from .node import PerceptionNode
from .transport import limit_packet_size
from .worker import Worker

STOP_POLL_INTERVAL_S = 0.1


class RosLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger = rclpy.logging.get_logger("dense_perception")
        # rclpy ties a severity to a line of source, so each severity needs a separate call.
        if record.levelno >= logging.WARNING:
            logger.warning(record.getMessage())
        else:
            logger.info(record.getMessage())


def run_node(name: str, offered_outputs: Collection[str], worker_class: type[Worker] = Worker) -> None:
    """Run the node until SIGINT or SIGTERM, and then end the process."""
    tune_allocator(single_arena=True)
    nodes, is_starting, is_stopping = list[PerceptionNode](), True, False

    def request_stop(*_: object) -> None:
        """`ros2 launch` forwards a Ctrl-C that the node may already have received."""
        nonlocal is_starting, is_stopping
        was_starting, is_starting, is_stopping = is_starting, False, True
        if was_starting:
            raise KeyboardInterrupt

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, request_stop)
    log.addHandler(log_handler := RosLogHandler())
    log.setLevel(logging.INFO)
    with contextlib.suppress(KeyboardInterrupt), limit_packet_size() as warning:
        try:
            # rclpy's own handlers would shut the context down while a worker publishes or logs.
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
            if warning:
                log.warning(warning)
            for namespace in read_rig_namespaces(name) or [""]:
                nodes.append(PerceptionNode(name, offered_outputs, worker_class, namespace))
                rclpy.get_global_executor().add_node(nodes[-1])
        except (RuntimeError, PerceptionError, ParameterException) as error:  # such as an invalid parameter file
            sys.exit(f"{name}: {error}")
        is_starting = False
    while not is_stopping:
        rclpy.get_global_executor().spin_once(STOP_POLL_INTERVAL_S)
    log.removeHandler(log_handler)
    for node in nodes:
        node.destroy_node()
    rclpy.try_shutdown()
    # Finalising the interpreter takes seconds, and unloads libraries in which the runtime's threads may still run.
    sys.stdout.flush()
    os._exit(0)


def perception_node() -> None:
    run_node("perception_node", OUTPUTS)


def stereo_node() -> None:
    run_node("stereo_node", ["disparity"])


def flow_node() -> None:
    run_node("flow_node", ["flow"])


def superpixel_node() -> None:
    run_node("superpixel_node", ["superpixels"])
