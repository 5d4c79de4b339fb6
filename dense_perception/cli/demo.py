"""The `demo` command."""

import argparse
import io
import itertools
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any

from ..core.extras import require_extra, require_ros
from ..core.files import write_atomically
from ..core.images import convert_to_rgb
from ..io.messages.panels import TOP_VIEW_TOPICS, PanelRenderer
from ..io.messages.synchronization import NS_PER_S
from ..io.messages.topics import MAIN_TOPICS
from ..io.recordings.sequences import read_kitti_sequence
from .options import add_command, add_model_flags, build_model_settings

MAX_RANGE_M = 25.0  # range of the scan and the map


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "demo", run_demo)
    parser.add_argument("--input", type=Path, help="a KITTI odometry sequence; by default a generated drive")
    parser.add_argument(
        "--frames", type=int, default=100, choices=range(2, 1001), metavar="N", help="maximum frame count, 2 to 1000"
    )
    parser.add_argument("--output", type=Path, default=Path("demo.gif"), help="the animation, a GIF")
    add_model_flags(parser)


def run_demo(options: argparse.Namespace) -> None:
    """Start the node, publish a stereo sequence to it over DDS, and save its outputs as an animation."""
    require_ros("the demo")
    require_extra("train", "the demo")
    from PIL import Image

    from ..ros.client import start_node
    from ..training.scenes.drive import generate_drive_sequence

    sequence = read_kitti_sequence(options.input) if options.input else generate_drive_sequence()
    animation_frames, frame_times_s, message_counts = [], [], Counter[str]()
    parameters, renderer = build_model_settings(options).model_dump() | {"max_range": MAX_RANGE_M}, PanelRenderer()
    with start_node(parameters, (*MAIN_TOPICS, "moving_mask", *TOP_VIEW_TOPICS)) as client:
        for index, pair in enumerate(itertools.islice(sequence.frames, options.frames)):
            (left, right), _ = convert_to_rgb(list(zip(("the left image", "the right image"), pair, strict=True)))
            if index == 0:
                client.send_calibration(sequence.projections, left.shape[0], left.shape[1])
            # Waiting for each frame's results prevents drops, so the measured rate is the node's throughput.
            start_time, stamp_ns = time.perf_counter(), round(index * sequence.period_s * NS_PER_S)
            client.send_pair(left, right, stamp_ns)
            messages = client.receive_results(stamp_ns, first=index == 0)
            frame_times_s.append(time.perf_counter() - start_time)
            message_counts.update(messages.keys())
            animation_frames.append(
                Image.fromarray(renderer.draw_frame(left, {name: messages.get(name) for name in client.topics}))
            )
        backend = client.get_diagnostic("backend")

    rate = 1 / statistics.median(frame_times_s[1:] or frame_times_s)
    print(
        f"{options.preset} preset, {backend} backend, {left.shape[1]}x{left.shape[0]}: {rate:.1f} frames/s through DDS"
    )
    received = ", ".join(f"{count} {topic}" for topic, count in message_counts.items())
    print(f"{len(frame_times_s)} frames played; received {received}")
    animation = io.BytesIO()
    animation_frames[0].save(
        animation, "GIF", save_all=True, append_images=animation_frames[1:], duration=1000 * sequence.period_s, loop=0
    )
    write_atomically(options.output, animation.getvalue())
    print(f"wrote {options.output}")
