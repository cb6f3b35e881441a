"""What filled the memory when the job ran out of it."""

from __future__ import annotations

import torch

from envprof.capture.compat import accelerator, autograd_graph, objects
from envprof.capture.context import Collector
from envprof.capture.tracing import training, values
from envprof.store import traced


class OutOfMemory(Collector):
    """The traceback still holds the frames, and with them most of what was alive at the error."""

    file = traced.OUT_OF_MEMORY

    def __init__(self) -> None:
        self.changed = False
        self._memory: traced.TensorMemory | None = None

    def job_failed(self, error: BaseException) -> None:
        if not accelerator.is_out_of_memory(error):
            return
        with values.unobserved():
            tensors = objects.live_tensors()
            parameters = [tensor for tensor in tensors if isinstance(tensor, torch.nn.Parameter)]
            optimizers = objects.instances(objects.subclasses(torch.optim.Optimizer))
            nodes = autograd_graph.nodes(tensors)
            self._memory = training.tensor_memory(parameters, optimizers, nodes, others=tensors)
            self.changed = True

    def snapshot(self) -> traced.TensorMemory | None:
        return self._memory
