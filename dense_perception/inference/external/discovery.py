"""Detection of a model's input and output conventions, by running it on known displacements."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .inputs import NORMALISATIONS
from .model import ExternalModel, InputConvention, ModelConvention
from .outputs import enumerate_output_conventions
from .probe_pairs import Displacement, ProbeScene, generate_flat_scene, generate_layered_scene
from .source import ModelSource

# Pairs of displacements that a model must recover: small ones first, then larger ones for coarse models.
PROBE_DISPLACEMENTS: dict[str, list[tuple[Displacement, Displacement]]] = {
    "disparity": [((4,), (10,)), ((8,), (16,))],
    "flow": [((3, -2), (-2, 1)), ((8, -4), (-4, 8))],
}
MEDIAN_ABS_TOL_PX = 0.5
MEDIAN_REL_TOL = 0.03  # added to the absolute tolerance, as a fraction of the displacement
LAYERED_DISPLACEMENT_SCALE = 0.9  # makes the displacements in the layered scene non-integer
ERROR_CLIP_PX = 3.0  # upper limit of a pixel's error when conventions are ranked
MAX_ERROR_RATIO = 0.9  # a less common convention must reduce the error below this ratio to be selected
BISECTION_STEP_COUNT = 6  # in `measure_max_disparity`


def detect_convention(model: ExternalModel, source: ModelSource, output: str) -> tuple[ModelConvention, Displacement]:
    """Return the model's convention and a displacement that it recovers. Raise InputError if no convention works."""
    search = _ConventionSearch(model, source)
    for displacements in PROBE_DISPLACEMENTS[output]:
        if convention := search.find_best_convention(*displacements):
            return replace(
                convention, confidence_output=search.find_confidence_output(convention, displacements[0])
            ), displacements[0]
    raise source.make_error(f"it gives no {output}: {search.failure_reason}")


def can_recover_displacement(model: ExternalModel, convention: ModelConvention, displacement: Displacement) -> bool:
    scene = generate_flat_scene(model.size, displacement)
    return _is_accurate(scene, model.estimate_field(scene.pair, convention))


def measure_max_disparity(model: ExternalModel, convention: ModelConvention, recovered: float) -> float:
    """Bisect for the largest disparity that `model` recovers, between `recovered` and half the input width."""
    failed = model.size[1] // 2
    if can_recover_displacement(model, convention, (failed,)):
        return failed
    for _ in range(BISECTION_STEP_COUNT):
        middle = (recovered + failed) // 2
        recovered, failed = (
            (middle, failed) if can_recover_displacement(model, convention, (middle,)) else (recovered, int(middle))
        )
    return recovered


def _is_accurate(scene: ProbeScene, field: np.ndarray) -> bool:
    return bool(
        np.median(scene.compute_errors(field)) <= MEDIAN_ABS_TOL_PX + MEDIAN_REL_TOL * np.abs(scene.ground_truth).max()
    )


class _ConventionSearch:
    def __init__(self, model: ExternalModel, source: ModelSource) -> None:
        self._model, self._source, self._sidecar = model, source, source.sidecar
        self._min_error = np.inf
        self.failure_reason = "none of its outputs is a finite map with enough channels"

    def find_best_convention(self, first: Displacement, second: Displacement) -> ModelConvention | None:
        """Of the conventions that recover both displacements, return the most accurate on a layered scene."""
        sidecar, size = self._sidecar, self._model.size
        flat_scenes = [generate_flat_scene(size, first), generate_flat_scene(size, second)]
        layered_scene = generate_layered_scene(
            size,
            *(
                tuple(LAYERED_DISPLACEMENT_SCALE * component for component in displacement)
                for displacement in (first, second)
            ),
        )
        value_ranges = (
            [sidecar.values]
            if sidecar.values
            else list(NORMALISATIONS)[: 1 if self._model.inputs.has_uint8_input else None]
        )
        best, best_error = None, np.inf
        for swapped in (False, True) if sidecar.swapped is None else (sidecar.swapped,):
            for value_range in [best.input.value_range] if best else value_ranges:
                conventions = self._find_accurate_conventions(InputConvention(value_range, swapped), flat_scenes)
                outputs = (
                    self._model.run(layered_scene.pair, InputConvention(value_range, swapped)) if conventions else {}
                )
                errors = [
                    layered_scene.compute_errors(convention.output.decode_field(outputs, size))
                    .clip(max=ERROR_CLIP_PX)
                    .mean()
                    for convention in conventions
                ]
                if errors and min(errors) < MAX_ERROR_RATIO * best_error:
                    best, best_error = conventions[np.argmin(errors)], min(errors)
        return best

    def find_confidence_output(self, convention: ModelConvention, displacement: Displacement) -> str | None:
        """Return the sidecar's confidence output, or else one with "conf" in its name and a median above 0.5.

        The output is evaluated on a flat scene, and its values must lie in 0..1.
        """
        configured_name = self._sidecar.confidence
        if configured_name is False:
            return None
        outputs = self._model.run(generate_flat_scene(self._model.size, displacement).pair, convention.input)
        self._require_output(configured_name, outputs)
        for name in [configured_name] if configured_name else [name for name in outputs if "conf" in name.lower()]:
            values = replace(convention, confidence_output=name).extract_confidence(outputs)
            if (
                values is not None
                and values.min() >= 0
                and values.max() <= 1
                and (configured_name or np.median(values) > 0.5)
            ):
                return name
        if configured_name:
            raise self._source.make_error(f"output {configured_name} is not a confidence map with values from 0 to 1")
        return None

    def _find_accurate_conventions(
        self, input_convention: InputConvention, scenes: list[ProbeScene]
    ) -> list[ModelConvention]:
        candidates = None
        for scene in scenes:
            outputs = self._model.run(scene.pair, input_convention)
            self._require_output(self._sidecar.output, outputs)
            fields = {
                candidate: candidate.decode_field(outputs, self._model.size)
                for candidate in candidates
                or enumerate_output_conventions(outputs, scene.ground_truth.shape[2], self._sidecar)
            }
            candidates = [candidate for candidate, field in fields.items() if _is_accurate(scene, field)]
            if not candidates:
                self._record_failure(scene, fields.values())
                break
        return [ModelConvention(input_convention, candidate) for candidate in candidates or []]

    def _record_failure(self, scene: ProbeScene, fields: Iterable[np.ndarray]) -> None:
        for field in fields:
            if (median_error := np.median(scene.compute_errors(field))) < self._min_error:
                displacement = " and ".join(f"{component:g}" for component in scene.ground_truth[0, 0])
                self._min_error = median_error
                self.failure_reason = (
                    f"the best convention is {median_error:.1f} px off for a shift of {displacement} px"
                )

    def _require_output(self, name: str | None, outputs: dict[str, np.ndarray]) -> None:
        if name and name not in outputs:
            raise self._source.make_error(f"its sidecar names {name}, and its outputs are {', '.join(outputs)}")
