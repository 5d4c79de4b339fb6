"""The samples of a stage. Each depends only on the seed, step and batch index, so a resumed run is reproducible."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from .datasets import RecordingExtractor, find_training_cases, sample_crop
from .recipe import GENERATED_DATASET, TrainingStage
from .sample import TrainingSample
from .scenes.generate import generate_scenes
from .scenes.renderer import PlaneRenderer

REUSE_INTERVAL_STEPS = 48


class DataSampler:
    def __init__(
        self,
        stage: TrainingStage,
        seed: tuple[int, ...],
        renderer: PlaneRenderer,
        root: Path,
        extract_recording: RecordingExtractor | None = None,
    ) -> None:
        """The stage's data sets and recordings are under `root`."""
        self.stage, self.seed, self.renderer = stage, seed, renderer
        self._cases = [
            None if name == GENERATED_DATASET else find_training_cases(root / name, stage.task, extract_recording)
            for name in stage.data
        ]
        self._probabilities = np.array(list(stage.data.values())) / sum(stage.data.values())
        # Maps (slot, batch index) to (generation, scene).
        self._scene_cache: dict[tuple[int, int], tuple[int, TrainingSample]] = {}

    def make_rng(self, step: int, batch_index: int) -> Generator:
        return np.random.default_rng([*self.seed, step, batch_index])

    def draw_samples(self, rngs: Sequence[Generator], step: int, batch_indices: Sequence[int]) -> list[TrainingSample]:
        """Return the samples at `batch_indices` of a step's batch. `rngs` has one generator per index."""
        crops = {
            index: sample_crop(rng, cases[rng.integers(len(cases))], self.stage.size, self.renderer.device)
            for rng, index in zip(rngs, batch_indices, strict=True)
            if (cases := self._cases[rng.choice(len(self._cases), p=self._probabilities)])
        }
        samples = crops | self._get_scenes(step, [index for index in batch_indices if index not in crops])
        return [samples[index] for index in batch_indices]

    def _get_scenes(self, step: int, batch_indices: list[int]) -> dict[int, TrainingSample]:
        """Return cached or new scenes. Rendering is costly, so each recurs `reuse` times at `REUSE_INTERVAL_STEPS`."""
        cycle, slot = divmod(step, REUSE_INTERVAL_STEPS)
        generation = (cycle + slot) // self.stage.reuse
        cached = {
            index: self._scene_cache[slot, index] for index in batch_indices if (slot, index) in self._scene_cache
        }
        scenes = {
            index: scene for index, (cached_generation, scene) in cached.items() if cached_generation == generation
        }
        if missing := [index for index in batch_indices if index not in scenes]:
            rngs = [np.random.default_rng([*self.seed, index, slot, generation, 1]) for index in missing]
            scenes |= zip(missing, generate_scenes(rngs, self.renderer, *self.stage.size), strict=True)
        if self.stage.reuse > 1:
            self._scene_cache |= {(slot, index): (generation, scene) for index, scene in scenes.items()}
        return scenes
