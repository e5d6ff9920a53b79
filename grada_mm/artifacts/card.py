"""What describes a deployed model, wherever it is stored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Preprocessing:
    resize: int
    crop: int
    pixel_range: dict[str, tuple[float, float]]  # black and white, for each kind of deep image


@dataclass(frozen=True)
class ModelCard:
    classes: list[str]
    preprocessing: Preprocessing
    student: dict[str, Any]  # the config that builds the network
    seed: int
    weights: dict[str, str]  # the tag of each network's initial weights
    shots: list[str]  # digests of the labelled target images, which are never scored
    list_order: bool  # whether the teacher's batches followed the order of a list
    selected_by_labels: bool = False  # whether scores on the target chose a checkpoint or ended the run

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> ModelCard:
        """From a stored file's content, which may hold more."""
        values = {field.name: content[field.name] for field in fields(cls) if field.name in content}
        values['preprocessing'] = Preprocessing(**values['preprocessing'])
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
