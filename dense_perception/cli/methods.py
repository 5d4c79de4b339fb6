"""The evaluated methods that the flags of `eval` select."""

import argparse
import itertools
from collections import Counter
from pathlib import Path

from ..evaluation.metric_accumulator import CLASSICAL
from ..evaluation.scoring import EvaluatedMethod
from ..perception import OUTPUTS, Perception
from ..settings import MODEL_SETTINGS
from .options import build_perception

SHIPPED = "shipped"


def list_preset_methods(options: argparse.Namespace) -> dict[str, tuple[str, str]]:
    """Return (preset, weights) by the method's name in the report. An empty string selects the shipped weights."""
    weights = options.weights or [SHIPPED]
    return {
        f"{preset}, {weights_name}" if len(weights) > 1 else preset: (
            preset,
            "" if weights_name == SHIPPED else weights_name,
        )
        for preset, weights_name in itertools.product(options.presets, weights)
    }


def build_methods(options: argparse.Namespace) -> dict[str, EvaluatedMethod[Perception]]:
    """Return the preset methods, followed by one method per external model."""
    methods = {
        name: EvaluatedMethod(build_perception(options, preset=preset, weights=weights), OUTPUTS)
        for name, (preset, weights) in list_preset_methods(options).items()
    }
    models = [(task, file) for task in MODEL_SETTINGS for file in vars(options)[f"{task}_files"]]
    name_counts = Counter([*methods, CLASSICAL, *(Path(file).name for _, file in models)])
    for task, file in models:
        name = Path(file).name if name_counts[Path(file).name] == 1 else f"{task}: {file}"
        methods[name] = EvaluatedMethod(
            build_perception(options, preset="fast", weights="", **{MODEL_SETTINGS[task]: file}), [task]
        )
    return methods
