"""The field suite's tasks as cached features, and their variants. field.py scores methods on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from grada_mm.config.load import load_settings
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.engine.context import load_data
from grada_mm.pipelines.adaptation.loading import DEFAULT_CONFIG
from grada_mm.registry import MODELS
from grada_mm.structures import NO_LABEL, random_for
from grada_mm.teachers.ensemble import DomainFeatures
from grada_mm.teachers.features import embed_class_names, extract_features
from grada_mm.teachers.fine_tuning import FineTunedEncoder
from grada_mm.utils.hardware import Hardware, place

PAIR_IMAGES = 300  # in each of a domain pair's source, target and new images
FRAME_COUNT, FRAME_NOISE = 4, 0.05  # near duplicates of each scene, and the length of the noise on their unit features


@dataclass(frozen=True)
class Images:
    features: dict[str, Tensor]  # by extractor, as the teacher takes them
    embeddings: dict[str, Tensor]  # the encoders' pooled outputs, for the baselines
    labels: Tensor

    def take(self, indices: Tensor) -> Images:
        features, embeddings = (
            {name: rows[indices] for name, rows in part.items()} for part in (self.features, self.embeddings)
        )
        return Images(features, embeddings, self.labels[indices])

    def sample(self, counts: np.ndarray | list[int], rng: np.random.Generator) -> Tensor:
        """The indices of at most `counts[c]` random images of each class c."""
        chosen = [rng.permutation(np.flatnonzero(self.labels == label))[:count] for label, count in enumerate(counts)]
        return torch.from_numpy(np.sort(np.concatenate(chosen)))


@dataclass(frozen=True)
class Task:
    source: Images
    target: Images
    new: Images | None  # None in a variant whose target has another distribution
    given_labels: Tensor  # what the teacher may know of `target.labels`
    text_embeddings: dict[str, Tensor]
    num_classes: int

    def make_domain_features(self) -> dict[str, DomainFeatures]:
        features = {}
        for name, source in self.source.features.items():
            text = self.text_embeddings.get(name)
            text = None if text is None else F.pad(text, (0, source.shape[1] - text.shape[1]))
            features[name] = DomainFeatures(
                source, self.target.features[name], text, name not in self.source.embeddings
            )
        return features

    def replace_target(self, target: Images, new: Images | None = None) -> Task:
        return replace(self, target=target, new=new, given_labels=torch.full_like(target.labels, NO_LABEL))

    def replace_source(self, source: Images) -> Task:
        """The fine-tuned network has seen the whole source, so its features are dropped."""
        return replace(
            self, source=replace(source, features={name: source.features[name] for name in source.embeddings})
        )


def load_task(source: Path, target: Path, new: Path | None, options: dict) -> Task:
    """Without `new`, this is a pair of larger domains: each is sampled, and no network is fine-tuned."""
    settings, new_settings = (
        load_settings(DEFAULT_CONFIG, options, source=source, target=path) for path in (target, new or target)
    )
    data, hardware = load_data(settings), Hardware(**settings['hardware'])
    splits = [data.source, data.target, load_data(new_settings).target]
    if new is None:
        starts = (0, 0, PAIR_IMAGES)
        splits = [
            split.take(np.arange(len(split))[start : start + PAIR_IMAGES])
            for split, start in zip(splits, starts, strict=True)
        ]
    inference = BatchInference(hardware, settings['train_dataloader']['crop'])
    sizes = {'num_classes': len(data.classes), 'crop': inference.crop}
    teacher = place(MODELS.build(settings['model'], default_args=sizes), hardware.device).teacher
    threshold = settings['adaptation']['skip_tuning_agreement'] or np.inf
    with hardware.tuned():
        is_tuned = new and teacher.tuned and teacher.measure_zero_shot_agreement(data.training, inference) < threshold
        if is_tuned:
            teacher.tuned.fit(data.source, inference, settings['randomness']['seed'])
        domains = []
        for split, domain in zip(splits, (data.source, data.target, data.target), strict=True):
            encoders = teacher.encoders | (
                {'tuned': FineTunedEncoder(teacher.tuned.network, domain.images, inference)} if is_tuned else {}
            )
            outputs = {name: extract_features(encoder, split.images, inference) for name, encoder in encoders.items()}
            features = {name: encoders[name].normalize_features(rows) for name, rows in outputs.items()}
            embeddings = {
                name: F.normalize(encoder.select_backbone_features(outputs[name], 'token'))
                for name, encoder in teacher.encoders.items()
            }
            domains.append(Images(features, embeddings, torch.from_numpy(split.labels)))
    with_text = {name: encoder for name, encoder in teacher.encoders.items() if encoder.has_text_encoder}
    text = {name: embed_class_names(encoder, data.classes, teacher.prompts) for name, encoder in with_text.items()}
    return Task(*domains, torch.full_like(domains[1].labels, NO_LABEL), text, len(data.classes))


def make_skewed(task: Task, rng: np.random.Generator) -> Task:
    """Class sizes fall tenfold in a random order of the classes, and the last class is absent."""
    order, counts = rng.permutation(task.num_classes), np.zeros(task.num_classes, int)
    largest = int((task.target.labels == order[0]).sum())
    counts[order[:-1]] = (largest * np.geomspace(1, 0.1, task.num_classes - 1)).round()
    return task.replace_target(task.target.take(task.target.sample(counts, rng)))


def make_one_class(task: Task, rng: np.random.Generator) -> Task:
    labels = task.target.labels
    return task.replace_target(task.target.take(labels == labels[rng.integers(len(labels))]))


def make_few_source_images(count: int) -> Callable[[Task, np.random.Generator], Task]:
    return lambda task, rng: task.replace_source(task.source.take(task.source.sample([count] * task.num_classes, rng)))


def make_no_shift(task: Task, rng: np.random.Generator) -> Task:
    """Half of each target class is the source."""
    is_source = torch.zeros(len(task.target.labels), dtype=torch.bool)
    is_source[task.target.sample((task.target.labels.bincount().numpy() + 1) // 2, rng)] = True
    return task.replace_source(task.target.take(is_source)).replace_target(task.target.take(~is_source), task.new)


def make_frames(task: Task, rng: np.random.Generator) -> Task:
    """Half of the target, each image as several near duplicates."""
    frames = task.target.take(torch.from_numpy(rng.permutation(len(task.target.labels))[::2].repeat(FRAME_COUNT)))
    noisy = {}
    for name, rows in frames.features.items():
        noise = F.normalize(torch.from_numpy(rng.standard_normal(rows.shape, np.float32)))
        noisy[name] = F.normalize(rows + FRAME_NOISE * noise)
    return task.replace_target(replace(frames, features=noisy), task.new)


def make_three_labels(task: Task, rng: np.random.Generator) -> Task:
    indices = task.target.sample([3] * task.num_classes, rng)
    return replace(task, given_labels=task.given_labels.index_put((indices,), task.target.labels[indices]))


VARIANTS = {
    'original': lambda task, rng: task,
    'skewed': make_skewed,
    'one_class': make_one_class,
    'one_source_image': make_few_source_images(1),
    'five_source_images': make_few_source_images(5),
    'no_shift': make_no_shift,
    'frames': make_frames,
    'three_labels': make_three_labels,
}


def draw_variants(task: Task, variant: str, draws: int, name: str) -> list[Task]:
    count = 1 if variant == 'original' else draws
    return [VARIANTS[variant](task, random_for(name, variant, draw)) for draw in range(count)]
