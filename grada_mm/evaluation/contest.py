"""Choosing one of a grid's runs for a task and a seed: by a scorer, or by the target's labels as an oracle would."""

from dataclasses import dataclass, field
from typing import Any

from grada_mm.datasets.task import Task


@dataclass(frozen=True)
class Candidate:
    point: str  # of the grid
    results: dict[str, Any] | None  # metrics.json, if the run finished
    ratings: dict[str, float | None] = field(default_factory=dict)  # by scorer


@dataclass(frozen=True)
class Contest:
    """The runs of one method, task and seed. Of equals, the first wins."""

    method: str
    task: Task
    seed: int
    candidates: list[Candidate]

    def score(self, candidate: Candidate | None, prefix: str = '') -> float | None:
        """A candidate's score by the target's labels."""
        return (candidate.results or {}).get(prefix + self.task.metric) if candidate else None

    def chosen(self, scorer: str | None) -> Candidate | None:
        """By the ratings alone. Without a scorer there is no grid, and so one candidate."""
        if scorer is None:
            return self.candidates[0]
        return self._best([candidate.ratings.get(scorer) for candidate in self.candidates])

    def oracle(self) -> Candidate | None:
        return self._best([self.score(candidate) for candidate in self.candidates])

    def loss(self, scorer: str) -> float | None:
        """The points by which a scorer's choice falls short of the oracle's."""
        best, chosen = self.score(self.oracle()), self.score(self.chosen(scorer))
        return None if best is None or chosen is None else best - chosen

    def loss_by_chance(self) -> float | None:
        """What a random choice among the finished runs would lose on average."""
        scores = [score for score in map(self.score, self.candidates) if score is not None]
        return max(scores) - sum(scores) / len(scores) if scores else None

    def _best(self, values: list[float | None]) -> Candidate | None:
        known = {row: value for row, value in enumerate(values) if value is not None}
        return self.candidates[max(known, key=known.__getitem__)] if known else None
