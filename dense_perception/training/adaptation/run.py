"""The adaptation procedure: train on the clips, then accept or reject the weights."""

import functools
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...evaluation.metric_accumulator import Scores
from ...inference.backends.engine_cache import get_cache_directory, require_cache_directory
from ...inference.export.onnx_export import export_model_directory
from ...inference.export.weights import WEIGHTS_FILE
from ...network.storage import load_network, save_network
from ...perception import Perception
from ..loop import train
from ..recipe import Recipe
from .acceptance import compute_metrics, list_rejection_reasons, tabulate_metrics
from .clips import Clip, estimate_camera_noise, split_clips
from .examples import build_examples
from .task import make_adaptation_task
from .teachers import Teacher

# Fractions of the weight update, tried in order until one is accepted. Smaller ones cause less forgetting.
INTERPOLATION_FRACTIONS = (1.0, 0.5, 0.25)


class AdaptationResult(NamedTuple):
    scores: Scores
    rejection_reasons: list[str]


def adapt_weights(
    clips: list[Clip], weights: Path, recipe: Recipe, teachers: Mapping[str, Teacher], output_directory: Path
) -> AdaptationResult:
    """Fine-tune `weights`, and export them to `output_directory` if they are accepted.

    An interrupted run resumes from the cache directory.
    """
    (training_clips, held_out_clips), noise_sigma = split_clips(clips), estimate_camera_noise(clips)
    run_directory = _get_run_directory(clips, weights, recipe, teachers)
    require_cache_directory(run_directory, "adapting")
    initial = Perception(backend="cpu", weights=weights)
    examples = build_examples(
        initial,
        {output: teacher.perception for output, teacher in teachers.items()},
        tqdm(training_clips, "matching the frames", unit="pair", mininterval=1),
    )
    task_factory = functools.partial(make_adaptation_task, examples, load_network(weights)[0], noise_sigma)
    train(recipe, run_directory, weights=weights, task_of=task_factory)

    before = compute_metrics(initial, held_out_clips, noise_sigma)
    for fraction in INTERPOLATION_FRACTIONS:
        exported = export_model_directory(
            _interpolate_weights(weights, run_directory, fraction), run_directory / "export"
        )
        after = compute_metrics(Perception(backend="cpu", weights=exported), held_out_clips, noise_sigma)
        if not (reasons := list_rejection_reasons(before, after)):
            shutil.copytree(exported, output_directory, dirs_exist_ok=True)
            break
    shutil.rmtree(run_directory)
    return AdaptationResult(tabulate_metrics(before, after), reasons)


def _interpolate_weights(initial_weights: Path, run_directory: Path, fraction: float) -> Path:
    """Save the weights at `fraction` of the way from `initial_weights` to the run's, and return their path."""
    network, history = load_network(run_directory / WEIGHTS_FILE)
    initial_state = load_network(initial_weights)[0].state_dict()
    network.load_state_dict(
        {name: initial_state[name].lerp(value, fraction) for name, value in network.state_dict().items()}
    )
    path = run_directory / "interpolated.safetensors"
    save_network(path, network, [*history[:-1], history[-1] | {"share": fraction}])
    return path


def _get_run_directory(clips: list[Clip], weights: Path, recipe: Recipe, teachers: Mapping[str, Teacher]) -> Path:
    digest = hashlib.sha256(weights.read_bytes() + recipe.model_dump_json().encode())
    digest.update("".join(output + teacher.identity for output, teacher in teachers.items()).encode())
    for frame in (frame for clip in clips for frame in clip):
        for values in (*frame.images, frame.true_disparity, frame.body_mask):
            digest.update(b"" if values is None else values.tobytes())
    return get_cache_directory() / "adaptations" / digest.hexdigest()[:16]
