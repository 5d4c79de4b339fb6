"""Measures the error rates of weights, by category, on generated scenes that no recipe trains on.

Usage: python benchmarks/validation_scenes.py WEIGHTS...
"""

import argparse
from collections import defaultdict
from pathlib import Path

import torch

from dense_perception.evaluation import metrics
from dense_perception.network.storage import load_network
from dense_perception.training.held_out import generate_held_out_scenes
from dense_perception.training.losses import (
    find_independent_motion,
    find_thin_structures,
    is_in_search_range,
    is_too_far,
    match_views,
)
from dense_perception.training.sample import TrainingSample, collate_samples
from dense_perception.training.scenes.renderer import PlaneRenderer

SEED, SCENE_COUNT, SIZE = 987_654, 64, (192, 512)
TEXTURE_COUNT, OUTLINE_COUNT = 48, 100
PASSES, GLOBAL_LEVELS = (1, 2, 2, 2), 3


def generate_batches() -> list[TrainingSample]:
    renderer = PlaneRenderer(SEED, TEXTURE_COUNT, OUTLINE_COUNT, torch.device("cpu"))
    return [collate_samples([scene]) for scene in generate_held_out_scenes(renderer, SEED, SCENE_COUNT, SIZE)]


def find_outliers(field: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    error, length = (values.norm(dim=1, keepdim=True).numpy() for values in (field - truth, truth))
    return torch.from_numpy(metrics.is_outlier("D1", error, length))


@torch.no_grad()
def compute_metrics(weights: Path, batches: list[TrainingSample]) -> dict[str, float]:
    network, _ = load_network(weights)
    masks = defaultdict(list)
    for batch in batches:
        stereo, flow = match_views(network, batch.images, PASSES, GLOBAL_LEVELS)[1]
        has_disparity, has_flow = is_in_search_range(batch.stereo_flow), is_in_search_range(batch.flow)
        is_confident = stereo.confidence_logit > 0
        disparity_outliers = find_outliers(stereo.field, batch.stereo_flow)
        flow_outliers = find_outliers(flow.field, batch.flow)
        masks["Disparity outliers"].append(disparity_outliers[has_disparity])
        masks["On thin structures"].append(
            disparity_outliers[has_disparity & find_thin_structures(-batch.stereo_flow.nan_to_num())]
        )
        masks["Confident"].append(is_confident[has_disparity])
        masks["Of those, too far"].append(is_too_far(-stereo.field, -batch.stereo_flow)[has_disparity & is_confident])
        masks["Flow outliers"].append(flow_outliers[has_flow])
        masks["On moving objects"].append(flow_outliers[has_flow & find_independent_motion(batch.flow)])
    return {name: 100 * torch.cat(pixels).float().mean().item() for name, pixels in masks.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, nargs="+")
    arguments, batches = parser.parse_args(), generate_batches()
    for weights in arguments.weights:
        print(
            weights,
            *(f"{name}: {percentage:.2f}%" for name, percentage in compute_metrics(weights, batches).items()),
            sep="\n  ",
        )


if __name__ == "__main__":
    main()
