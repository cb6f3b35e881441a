"""How the models, the optimizers and the process groups are spread over the ranks."""

from __future__ import annotations

import weakref
from typing import Any

from envprof import units
from envprof.capture.compat import parallel
from envprof.capture.compat.objects import class_name, walk
from envprof.capture.context import Collector, Needs
from envprof.capture.steps.phases import FORWARD, OPTIMIZER
from envprof.store import snapshots
from envprof.summary.detail import DeviceMesh, Parallelism, ParameterGroup, ProcessGroup, Strategy

_MAX_MODELS = 32
_MAX_GROUPS = 256
_MAX_SEEN = 4096


class ParallelSurvey(Collector):
    """Looks at each model once, before its first call, when sharded parameters have not been gathered."""

    needs = Needs("every", [FORWARD, OPTIMIZER])
    file = snapshots.PARALLELISM

    def __init__(self) -> None:
        self._seen: dict[int, weakref.ref[Any]] = {}
        self._models = 0
        self._strategies: list[Strategy] = []
        self._parameters: list[ParameterGroup] = []
        self._meshes: dict[parallel.Mesh, DeviceMesh] = {}
        self._groups: dict[str, ProcessGroup] = {}
        self._group_count = 0
        self.changed = True

    def entered(self, phase: int, subject: object) -> None:
        if subject is None or self._models >= _MAX_MODELS:
            return
        if (seen := self._seen.get(id(subject))) is not None and seen() is subject:
            return
        if len(self._seen) > _MAX_SEEN:
            self._seen = {key: kept for key, kept in self._seen.copy().items() if kept() is not None}
        self._seen[id(subject)] = weakref.ref(subject)
        if phase == FORWARD:
            self._survey(subject)
        elif found := parallel.optimizer_strategy(subject):
            self._strategies.append(Strategy(name=found[0], model=type(subject).__name__, settings=found[1]))
            self.changed = True
        self.tick()

    def _survey(self, root: object) -> None:
        modules = list(walk(root))
        self._seen.update((id(module), weakref.ref(module)) for _, module in modules)
        if not (layouts := parallel.layouts(modules)):
            return
        self._models += 1
        model = class_name(root)
        strategies: dict[str, Strategy] = {}
        for name, settings in filter(None, (parallel.strategy(module) for _, module in modules)):
            first = strategies.setdefault(name, Strategy(name=name, model=model, settings=settings))
            if name.startswith("FSDP"):
                first.settings["units"] = int(first.settings.get("units") or 0) + 1
        meshes = dict.fromkeys(layout.mesh for layout in layouts if layout.mesh)
        if meshes and "FSDP2" not in strategies:
            strategies["DTensor"] = Strategy(name="DTensor", model=model, settings={})
        for mesh in meshes:
            dimensions = list(mesh.dimensions) if mesh.dimensions else None
            self._meshes[mesh] = DeviceMesh(
                device_type=mesh.device_type, shape=list(mesh.shape), dimensions=dimensions
            )
        plain = "replicated" if strategies.keys() & {"DDP", "DataParallel"} else "whole"
        self._strategies += strategies.values()
        self._parameters += _grouped(model, layouts, plain)
        self.changed = True

    def step_began(self, step: int | None) -> None:
        self.tick()

    def tick(self) -> None:
        """Groups are noted as they appear, because the job destroys them before it ends."""
        if (count := parallel.group_count()) == self._group_count or len(self._groups) >= _MAX_GROUPS:
            return
        self._group_count = count
        for name, description, backend, ranks in parallel.groups():
            self._groups[name] = ProcessGroup(
                name=name,
                description=description,
                backend=backend,
                group_size=len(ranks),
                ranks=units.spans(ranks, 16),
            )
        self.changed = True

    def snapshot(self) -> Parallelism:
        return Parallelism(
            strategies=self._strategies.copy(),
            groups=list(self._groups.values()),
            meshes=list(self._meshes.values()),
            parameters=self._parameters.copy(),
        )


def _grouped(model: str, layouts: list[parallel.Layout], plain: str) -> list[ParameterGroup]:
    alike: dict[str, list[parallel.Layout]] = {}
    for layout in layouts:
        alike.setdefault(layout.placement or plain, []).append(layout)
    return [
        ParameterGroup(
            model=model,
            placement=placement,
            example=members[0].name,
            tensors=len(members),
            elements=sum(member.elements for member in members),
            local_elements=sum(member.local_elements for member in members),
            local_bytes=sum(member.local_bytes for member in members),
        )
        for placement, members in alike.items()
    ]
