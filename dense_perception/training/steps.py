"""One optimizer step. A GPU replays it from a CUDA graph while the host prepares the next batch."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .recipe import is_fast_preset_step
from .sample import TrainingSample
from .state import TrainingState
from .tasks import MatchingTask, Task
from .workers import WorkerGroup

MAX_GRADIENT_NORM = 2.0
STEPS_BEFORE_CAPTURE = 2  # in which cuDNN selects its kernels and the optimizers allocate their state

LossTerms = dict[str, Tensor]


def make_step_function(
    state: TrainingState, task: Task, workers: WorkerGroup, batch_indices: Sequence[int]
) -> Callable[[int], LossTerms]:
    """Return a function that runs the step with a given index and returns its loss terms."""
    if isinstance(task, MatchingTask) and workers.device.type == "cuda" and workers.world_size == 1:
        return CudaGraphStep(state, task, workers, batch_indices)
    return lambda step: update_weights(state, task(state.network, step, batch_indices), workers)


def update_weights(state: TrainingState, terms: LossTerms, workers: WorkerGroup) -> LossTerms:
    """Minimise the sum of `terms` by one step, without device synchronisation. Non-finite gradients become zero."""
    state.network.zero_grad()
    torch.stack([term for term in terms.values() if term.requires_grad]).sum().backward()
    gradients = [parameter.grad for parameter in state.network.parameters() if parameter.grad is not None]
    workers.average_tensors(gradients)
    torch.nn.utils.clip_grad_norm_(state.network.parameters(), MAX_GRADIENT_NORM)
    for gradient in gradients:
        gradient.nan_to_num_(0, 0, 0)
    for optimizer in state.optimizers:
        optimizer.step()
    return {name: term.detach() for name, term in terms.items()}


class CudaGraphStep:
    """Replays a step as a CUDA graph: Python launches its thousands of kernels more slowly than a GPU runs them."""

    def __init__(
        self, state: TrainingState, task: MatchingTask, workers: WorkerGroup, batch_indices: Sequence[int]
    ) -> None:
        self._state, self._task, self._workers, self._batch_indices = state, task, workers, batch_indices
        self._data_stream, self._compute_stream = torch.cuda.Stream(priority=-1), torch.cuda.Stream()
        self._data_stream.wait_stream(torch.cuda.current_stream())
        self._batch: TrainingSample | None = None  # the static input of the graphs
        # Both are keyed by `is_fast_preset_step`.
        self._step_counts = Counter[bool]()
        self._graphs: dict[bool, tuple[torch.cuda.CUDAGraph, LossTerms]] = {}

    def __call__(self, step: int) -> LossTerms:
        with torch.cuda.stream(self._data_stream):
            new_batch = self._task.draw_batch(step, self._batch_indices)
        caller_stream = torch.cuda.current_stream()
        self._compute_stream.wait_stream(caller_stream)
        self._compute_stream.wait_stream(self._data_stream)
        with torch.cuda.stream(self._compute_stream):
            self._batch = self._batch or TrainingSample(*map(torch.empty_like, new_batch))
            for static_tensor, values in zip(self._batch, new_batch, strict=True):
                static_tensor.copy_(values)
            self._data_stream.wait_stream(self._compute_stream)  # only then may it reuse the memory of `new_batch`
            terms = self._run_step(self._batch, step)
        caller_stream.wait_stream(self._compute_stream)
        return {name: term.clone() for name, term in terms.items()}

    def _run_step(self, batch: TrainingSample, step: int) -> LossTerms:
        def run_eagerly() -> LossTerms:
            return update_weights(
                self._state, self._task.compute_losses(self._state.network, batch, step), self._workers
            )

        is_fast = is_fast_preset_step(step)
        self._step_counts[is_fast] += 1
        if self._step_counts[is_fast] <= STEPS_BEFORE_CAPTURE:
            return run_eagerly()
        if is_fast not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._compute_stream):
                self._graphs[is_fast] = graph, run_eagerly()
        graph, terms = self._graphs[is_fast]
        graph.replay()
        return terms
