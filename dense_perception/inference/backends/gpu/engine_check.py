"""Validation of a compiled model against an fp32 reference backend."""

import numpy as np

from ....core.errors import BackendError
from ..base import Backend, CompiledModel, GraphSpec

MIN_AGREEMENT_FRACTION = 0.95  # of the values, which must be within the tolerance
RMS_REL_TOL = 0.05  # relative to the RMS of the reference output; integer outputs must be equal


def check_compiled_model(model: CompiledModel, reference: Backend, graph: GraphSpec) -> None:
    """Raise BackendError unless `model` and `reference` agree on the graph's probe inputs."""
    assert graph.make_probe_inputs
    inputs, reference_model = graph.make_probe_inputs(reference), reference.compile(graph)
    expected_outputs, actual_outputs = reference_model.start(inputs)(), model.start(inputs)()
    for name in expected_outputs:
        expected, actual = (
            reference_model.copy_to_host(expected_outputs[name]),
            model.copy_to_host(actual_outputs[name]),
        )
        # NaN and infinity are valid only in an output that uses them for invalid or unbounded elements.
        if np.isfinite(expected).all() and not np.isfinite(actual).all():
            raise BackendError(f"engine output {name!r} is not finite")
        tolerance = (
            RMS_REL_TOL * np.sqrt(np.square(np.nan_to_num(expected, posinf=0)).mean())
            if expected.dtype.kind == "f"
            else 0
        )
        if (fraction := np.isclose(actual, expected, 0, tolerance, equal_nan=True).mean()) < MIN_AGREEMENT_FRACTION:
            raise BackendError(
                f"engine output {name!r} agrees with {reference.description} on only {fraction:.0%} of values"
            )
