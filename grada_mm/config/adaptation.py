"""The `adaptation` section of a config, which only `adapt` reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grada_mm.errors import GradaError, require_number, require_whole

_CANDIDATE_KEYS = ('backbone', 'encoder')


@dataclass(frozen=True)
class AdaptationConfig:
    """How `adapt` selects its student and sizes the schedule. configs/adapt/folders.py explains each field."""

    candidates: Sequence[dict[str, Any]]
    tolerance: float
    fine_tuned_gap_factor: float
    skip_tuning_agreement: float | None
    frozen_lr: float
    passes: int
    min_steps: int
    max_steps: int
    min_episodes: int
    steps_per_episode: int
    continuation_fraction: float
    selection: dict[str, Any] | None = None  # the StudentSelection that `adapt` records

    def __post_init__(self) -> None:
        for name in ('passes', 'min_steps', 'min_episodes', 'steps_per_episode'):
            require_whole(f'adaptation.{name}', getattr(self, name), 1)
        require_whole('adaptation.max_steps', self.max_steps, self.min_steps)
        for name in ('tolerance', 'fine_tuned_gap_factor', 'frozen_lr', 'continuation_fraction'):
            require_number(f'adaptation.{name}', getattr(self, name))
        if self.skip_tuning_agreement is not None:
            require_number('adaptation.skip_tuning_agreement', self.skip_tuning_agreement, 1)
        is_valid = isinstance(self.candidates, list | tuple) and all(map(_is_candidate, self.candidates))
        if not (is_valid and self.candidates):
            raise GradaError(
                'adaptation.candidates must be a list of dict(), dict(backbone=dict(type=...)) '
                f'and dict(encoder=NAME), not {self.candidates!r}.'
            )

    def compute_schedule(self, image_count: int, batch_size: int, is_continuation: bool = False) -> dict[str, int]:
        """The `train_cfg` for a target of `image_count` images."""
        steps = min(max(self.passes * image_count // batch_size, self.min_steps), self.max_steps)
        if is_continuation:
            steps = round(self.continuation_fraction * steps)
        episodes = max(1 if is_continuation else self.min_episodes, steps // self.steps_per_episode)
        return {'episodes': episodes, 'steps_per_episode': max(1, steps // episodes)}


def _is_candidate(config: object) -> bool:
    return isinstance(config, dict) and len(config) <= 1 and config.keys() <= set(_CANDIDATE_KEYS)
