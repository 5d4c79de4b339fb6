"""Muon for convolution kernels and AdamW for the remaining parameters. Muon needs far fewer steps, which suits CPUs."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class ConvolutionMuon(torch.optim.Optimizer):
    """Muon for 4-D kernels. `torch.optim.Muon` accepts only matrices and uses bfloat16, which most CPUs emulate."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: Tensor) -> None:
        super().__init__(parameters, {"lr": learning_rate, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            decay_factor = 1 - group["lr"] * group["weight_decay"]
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                momentum = self.state[parameter].setdefault("momentum", torch.zeros_like(parameter))
                momentum.lerp_(parameter.grad, 0.07)
                update = _orthogonalise(parameter.grad.lerp(momentum, 0.93).flatten(1))
                parameter.mul_(decay_factor)
                # This scale matches the magnitude of an Adam update, so that both can use one learning rate.
                parameter.addcmul_(update.view_as(parameter), group["lr"], value=-0.2 * max(update.shape) ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Move all singular values close to one by Newton-Schulz iteration."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if is_tall else x


def build_optimizers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Return Muon and AdamW. Their learning rates are device tensors, so that a CUDA graph reads current values."""
    kernels = [p for p in network.parameters() if p.dim() == 4 and p.shape[0] >= 8]
    remaining = [p for p in network.parameters() if not any(p is kernel for kernel in kernels)]
    muon_rate, adam_rate = (kernels[0].new_zeros(()) for _ in range(2))
    return [
        ConvolutionMuon(kernels, muon_rate),
        torch.optim.AdamW(remaining, adam_rate, (0.9, 0.98), weight_decay=0, fused=True, capturable=adam_rate.is_cuda),
    ]


def set_learning_rates(optimizers: list[torch.optim.Optimizer], learning_rate: float, weight_decay: float) -> None:
    muon, adam = (optimizer.param_groups[0] for optimizer in optimizers)
    muon["weight_decay"] = weight_decay
    muon["lr"].fill_(learning_rate)
    adam["lr"].fill_(learning_rate / 2)
