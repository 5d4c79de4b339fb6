"""The built-in network on backends that `Perception` cannot select by name."""

import functools

from dense_perception import Stream
from dense_perception.inference.backends.cpu import CpuBackend
from dense_perception.inference.builtin.estimator import NetworkEstimator
from dense_perception.inference.export.resolution import find_weights
from dense_perception.perception import OUTPUTS

WEIGHTS = find_weights(None)
UNALIGNED_SIZE = 187, 301  # test_backends.py also compiles the exact backend for this size


def create_exact_backend():
    """Return a CPU backend that computes in fp32 and resizes inside the graphs, as on a GPU."""
    backend = CpuBackend(exact=True)
    backend.resizes_on_host = False
    return backend


def create_estimator(backend, preset):
    return NetworkEstimator(backend, WEIGHTS, WEIGHTS.manifest.presets[preset])


def create_stream(backend, preset, count):
    return Stream(create_estimator(backend, preset), OUTPUTS, count)


@functools.cache
def get_subgraphs(preset, size=(240, 320)):
    """Return each exported subgraph with its shapes, by name."""
    backend = create_exact_backend()
    graphs = create_estimator(backend, preset).get_pipeline(size).graphs
    working_size = graphs.preset.compute_working_size(size)
    feature_shapes = backend.compile(graphs.build_encoder_graph(working_size)).output_shapes
    subgraphs = {
        "encoder": graphs.build_encoder_graph(working_size),
        "superpixels": graphs.build_superpixel_graph(300, feature_shapes),
    }
    return subgraphs | {
        name: graphs.build_matcher_graph(name, working_size, feature_shapes)
        for name in graphs.preset.subgraph_names
        if name not in subgraphs
    }
