"""Realistic inputs for the per-pixel stages, recorded from a rig."""

import functools

import numpy as np

from dense_perception import Perception
from dense_perception.pipeline.request import OUTPUTS
from support.scenes import add_box, process_pairs, render_wall

SIZE = 240, 320


def render_pairs():
    """Return two pairs of a translating wall behind a box, a rail of 3 px and a pole of 5 px."""
    pairs = [render_wall(10, SIZE, offset=(4 * index, 0)) for index in range(2)]
    for box, disparity in (((150, 60, 70, 70), 22), ((60, 80, 3, 220), 34), ((90, 250, 150, 5), 28)):
        pairs = [add_box(pair, box, disparity, seed=disparity) for pair in pairs]
    return pairs


@functools.cache
def record_stage_calls():
    """Return the last inputs and sizes of each stage in a rig that computes everything."""
    perception, calls = Perception("fast", "cpu"), {}
    run_stage = perception.estimator.run_stage

    def record_call(name, inputs, sizes=None):
        calls[name] = {key: np.ascontiguousarray(values) for key, values in inputs.items()}, sizes or {}
        return run_stage(name, inputs, sizes)

    perception.estimator.run_stage = record_call
    process_pairs(perception, render_pairs(), outputs=OUTPUTS)
    return calls
