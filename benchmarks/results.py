"""What a row found, and how it is shown."""

import operator
from dataclasses import asdict, dataclass, field

from benchmarks.timing import Timing

_RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    relation: str
    limit: float

    @property
    def met(self):
        return _RELATIONS[self.relation](self.value, self.limit)


@dataclass
class Result:
    timings: dict[str, Timing] = field(default_factory=dict)
    # Each name ends in its unit.
    figures: dict[str, float] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    # The cases behind a figure, one a line.
    notes: list[str] = field(default_factory=list)
    error: str | None = None

    def hold(self, name, value, relation, limit):
        self.targets.append(Target(name, value, relation, limit))

    def hold_ratio(self, name, against, relation, limit):
        """Sets a target for the ratio of two timings' medians."""
        ratio = self.timings[name].p50_ms / self.timings[against].p50_ms
        self.hold(f"{name} / {against}", ratio, relation, limit)

    @property
    def missed(self):
        return [target for target in self.targets if not target.met]

    def as_json(self):
        targets = [asdict(target) | {"met": target.met} for target in self.targets]
        return asdict(self) | {"targets": targets}

    def lines(self):
        for name, timing in self.timings.items():
            spread = f"{timing.p50_ms:10.2f} ms p50{timing.p99_ms:10.2f} ms p99"
            yield f"{name:60}{spread}  n={timing.count}"
        for name, value in self.figures.items():
            yield f"{name:60}{value:10.2f}"
        for target in self.targets:
            verdict = "met" if target.met else "MISSED"
            goal = f"{target.relation} {target.limit}"
            yield f"{target.name:60}{target.value:10.2f} {verdict}: {goal}"
        yield from self.notes
        if self.error:
            yield f"FAILED: {self.error}"
