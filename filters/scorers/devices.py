"""Selects the PyTorch device of a worker, from quality.device and the GPU that Spark assigned to its task."""

import dataclasses
from typing import Literal

from corpus.errors import CrawlmillError

type DeviceSetting = Literal["auto", "cpu", "cuda"]


@dataclasses.dataclass
class _WorkerState:
    assigned_gpu: str | None = None
    first_task_index: int | None = None


_state = _WorkerState()


def register_task(task_index: int, gpu_addresses: list[str]) -> None:
    """Record the resources of the task that this worker starts."""
    _state.assigned_gpu = gpu_addresses[0] if gpu_addresses else None
    if _state.first_task_index is None:
        _state.first_task_index = task_index


def select_device(setting: DeviceSetting) -> str:
    """Return the assigned GPU, else for `cuda` a visible one that is the same for all of a worker's tasks."""
    address = _state.assigned_gpu
    if setting == "cpu" or (setting == "auto" and address is None):
        return "cpu"
    import torch

    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not gpu_count:
        cause = "quality.device is cuda" if address is None else f"Spark assigned the GPU {address}"
        raise CrawlmillError(
            f"{cause}, but PyTorch {torch.__version__} finds no GPU on a worker.\n"
            "Install a CUDA build of PyTorch that suits the driver, or set quality.device=cpu."
        )
    if address is None:
        return f"cuda:{(_state.first_task_index or 0) % gpu_count}"
    if gpu_count == 1:  # an isolated container sees only its own GPU, whatever the host calls it
        return "cuda:0"
    if not (address.isdecimal() and int(address) < gpu_count):
        raise CrawlmillError(
            f"Spark assigned the GPU {address}, but the worker's GPUs are 0 to {gpu_count - 1}.\n"
            "Make spark.executor.resource.gpu.discoveryScript print indices of the visible GPUs."
        )
    return f"cuda:{address}"
