"""What a fix may know of the job when it decides whether it is worth a trial."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from envprof.analysis import sources
from envprof.summary.findings import Finding, Location
from envprof.summary.run import Process
from envprof.summary.trials import Edit
from envprof.tune.inside.observed import Seen
from envprof.tune.protocol import Proposal

WORTH_SHARE = 0.08  # halving a smaller part of a step cannot give a gain


@dataclass(frozen=True)
class Job:
    process: Process
    findings: list[Finding]
    seen: Seen
    device: str
    cores: float  # for each rank
    trainer: str | None  # "lightning" or "transformers"

    def share(self, *phases: str) -> float:
        shares = self.process.steps.phase_share
        return sum(getattr(shares, phase, None) or 0 for phase in phases)

    def finding(self, id: str) -> Finding | None:
        """The first with this id, or with this fix."""
        return next((each for each in self.findings if id in (each.id, each.fix and each.fix.id)), None)

    def modules(self) -> list[torch.nn.Module]:
        return [module for model in self.seen.models.values() for module in model.modules()]

    @property
    def loader(self) -> DataLoader[Any] | None:
        """The one that was used the most often, or else the last: trainers validate before they train."""
        loaders = reversed(self.seen.loaders.values())
        return max(loaders, key=lambda loader: self.seen.passes[id(loader)], default=None)

    @property
    def model_line(self) -> Location | None:
        return next(filter(None, map(self.line_of, self.seen.models.values())), self.seen.called_at)

    @property
    def computes_in_float32(self) -> bool:
        parameters = (each for model in self.seen.models.values() for each in model.parameters())
        return not self.seen.uses_autocast and any(each.dtype == torch.float32 for each in parameters)

    @property
    def is_model_bound(self) -> bool:
        return self.share("forward", "backward") >= 0.5

    def line_of(self, built: object) -> Location | None:
        return self.seen.built_at.get(id(built))

    def worded(self, plain: str, **by_trainer: str) -> str:
        return by_trainer.get(self.trainer or "", plain)

    def propose(
        self, fix: str, change: str, line: Location | None, *, promising: bool = False, **more: Any
    ) -> Proposal:
        """A fix that a finding names is always promising."""
        found = self.finding(fix)
        if change.startswith(("Trainer(", "TrainingArguments(")):
            line = self._line_with(change.partition("(")[0]) or line
        return Proposal(
            fix=fix,
            edit=Edit(change=change, location=line),
            promising=promising or found is not None,
            predicted=found.speedup if found else None,
            **more,
        )

    def _line_with(self, call: str) -> Location | None:
        """In the file that runs the trainer."""
        found = sources.find([self.seen.called_at.file], rf"{call}\(") if self.seen.called_at else None
        return Location(file=found.file, line=found.line, function=found.function) if found else None
