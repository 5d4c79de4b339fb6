"""The training loop."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..core.errors import InputError
from ..inference.export.weights import WEIGHTS_FILE
from ..network.growth import grow_network
from ..network.network import Network
from ..network.storage import load_network, load_tensors, read_widths
from ..network.widths import NetworkWidths
from .data_sampler import DataSampler
from .datasets import RecordingExtractor
from .optimizer import set_learning_rates
from .progress import StageProgressBar
from .recipe import Recipe, TrainingStage
from .scenes.renderer import PlaneRenderer
from .state import CHECKPOINT_FILE, StageProgress, TrainingState
from .steps import make_step_function
from .tasks import Task, make_task
from .workers import WorkerGroup, join_workers

WARM_UP_STEPS = 60
CHECKPOINT_INTERVAL_STEPS = 50
OUTLINE_COUNT = 400


def train(
    recipe: Recipe,
    run_directory: Path,
    minutes: float = math.inf,
    weights: Path | None = None,
    data: Path = Path(),
    task_of: Callable[[DataSampler], Task] = make_task,
    extract_recording: RecordingExtractor | None = None,
) -> bool:
    """Start or resume `recipe` in `run_directory`, for at most `minutes`. Return whether it has finished.

    A new run is initialised from `weights`, unless that is None. The recipe's data sets are under `data`.
    """
    deadline = time.monotonic() + 60 * minutes
    torch.manual_seed(recipe.seed)
    with _flush_denormals(), join_workers() as workers:
        if indivisible_batches := [stage.batch for stage in recipe.stages if stage.batch % workers.world_size]:
            raise InputError(f"batch size {indivisible_batches[0]} is not divisible by {workers.world_size} processes")
        network, history = build_network(recipe, run_directory, weights)
        state = TrainingState(recipe, network.to(workers.device), history)
        if (run_directory / CHECKPOINT_FILE).exists():
            state.restore(run_directory)
            if workers.rank == 0:
                state.save(run_directory)  # the process may have died between the checkpoint and the weights
        elif (run_directory / WEIGHTS_FILE).exists():
            raise InputError(f"{run_directory} holds weights but no checkpoint, and a new run would overwrite them")
        materials = data / recipe.materials if recipe.materials else None
        renderer = PlaneRenderer(recipe.seed, recipe.textures, OUTLINE_COUNT, workers.device, materials)
        samplers = [
            DataSampler(stage, (recipe.seed, stage_index), renderer, data, extract_recording)
            for stage_index, stage in enumerate(recipe.stages)
        ]
        stages = zip(samplers, list(map(task_of, samplers)), state.stage_progress, strict=True)
        return all(_run_stage(state, *stage, workers, run_directory, deadline) for stage in stages)


def build_network(recipe: Recipe, run_directory: Path, weights: Path | None) -> tuple[Network, list[dict[str, Any]]]:
    """Return the initial network and its history. For a resumed run, only the widths matter."""
    if (checkpoint := run_directory / CHECKPOINT_FILE).exists():
        return Network(read_widths(load_tensors(checkpoint, "checkpoint")[1], checkpoint)), []
    if weights is None:
        return Network(recipe.widths or NetworkWidths()), []
    network, history = load_network(weights)
    return grow_network(network, recipe.widths) if recipe.widths else network, history


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Flush denormals, which slow a CPU down many times. The mode is reset because it also affects the caller."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _compute_progress_fraction(stage: TrainingStage, progress: StageProgress) -> float:
    return max(progress.steps / stage.steps, progress.seconds / (60 * (stage.minutes or math.inf)))


def _run_stage(
    state: TrainingState,
    sampler: DataSampler,
    task: Task,
    progress: StageProgress,
    workers: WorkerGroup,
    run_directory: Path,
    deadline: float,
) -> bool:
    stage = sampler.stage
    run_step = make_step_function(
        state, task, workers, batch_indices=range(workers.rank, stage.batch, workers.world_size)
    )
    log = defaultdict(list)
    state.set_upsampling(stage.upsampling == "bilinear")
    if stage.afresh and progress.steps == 0:
        state.reset_superpixel_head()
    bar = StageProgressBar(stage, progress, deadline, is_hidden=workers.rank > 0 or progress.finished)
    with bar.display:
        while not progress.finished:
            start_time = time.monotonic()
            rate_factor = min(
                (progress.steps + 1) / WARM_UP_STEPS, 1, (1 - _compute_progress_fraction(stage, progress)) / stage.decay
            )
            set_learning_rates(state.optimizers, stage.learning_rate * max(rate_factor, 0), stage.weight_decay)
            torch.manual_seed(np.random.default_rng([*sampler.seed, progress.steps, workers.rank, 2]).integers(2**62))
            terms = run_step(progress.steps)
            state.update_ema(progress.steps)

            # Average the timings over the processes, so that all follow one schedule and stop at the same step.
            seconds, timed_out = workers.average_scalars([time.monotonic() - start_time, time.monotonic() > deadline])
            progress.steps, progress.seconds = progress.steps + 1, progress.seconds + seconds
            progress.finished = _compute_progress_fraction(stage, progress) >= 1
            bar.add_step(seconds)
            for name, value in terms.items():
                log[name].append(value)
            if progress.steps % CHECKPOINT_INTERVAL_STEPS == 0 or progress.finished or timed_out:
                means = {name: round(torch.stack(log.pop(name)).mean().item(), 4) for name in list(log)}
                bar.display.set_postfix({name: mean for name, mean in means.items() if name.endswith(" px")})
                if workers.rank == 0:
                    state.save(run_directory)
                    with (run_directory / "log.jsonl").open("a") as file:
                        print(json.dumps({"task": stage.task, "step": progress.steps, **means}), file=file)
            if timed_out:
                return all(progress.finished for progress in state.stage_progress)
    return True
