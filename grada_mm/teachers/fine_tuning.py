"""A network fine-tuned on the source. Its features separate classes that differ in shape or texture."""

import copy
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grada_mm.artifacts.files import atomic_write, cache_folder
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import DECODER_VERSION, Images
from grada_mm.datasets.sampling import rows_by_class
from grada_mm.datasets.splits import Split
from grada_mm.datasets.views import Jitter, Views
from grada_mm.errors import GradaError, require_number, require_whole
from grada_mm.models.batch_norm import batch_norms
from grada_mm.models.classifier import Classifier
from grada_mm.models.encoders import Encoder, digest_network
from grada_mm.models.precision import StatisticsGuard
from grada_mm.models.winograd import use_winograd
from grada_mm.registry import MODELS, build_dataclass
from grada_mm.structures import random_for
from grada_mm.teachers.jitter_selection import JitterCheck
from grada_mm.utils import distributed
from grada_mm.utils.console import announce, track
from grada_mm.utils.hardware import Hardware, memory

_CACHE_VERSION = 2  # increment it when `_train` gives other weights for the same config
_MAX_SKIPPED_STEPS = 10  # consecutive steps that may overflow in fp16
_STATISTICS_IMAGES, _STATISTICS_BATCH_SIZE = 192, 32
_JITTER_CHECK_KEYS = ('max_jitter_error', 'min_probe_accuracy', 'min_margin_ratio')

StateDict = dict[str, Tensor]


@dataclass(frozen=True)
class FineTuningConfig:
    """`model.tuning`: one cycle of AdamW on class-balanced, jittered source images."""

    steps: int = 160
    batch_size: int = 16
    lr: float = 3e-4
    head_lr_multiplier: float = 10.0
    weight_decay: float = 0.02
    warmup_fraction: float = 0.15
    label_smoothing: float = 0.1
    max_jitter_error: float = 0.05  # on jittered training images; above it, each transform is checked
    min_probe_accuracy: float = 0.75  # that the check needs
    min_margin_ratio: float = 0.55  # that a transform must keep

    def __post_init__(self) -> None:
        require_whole('model.tuning.steps', self.steps, 10)
        require_whole('model.tuning.batch_size', self.batch_size, 2)
        for name in ('lr', 'head_lr_multiplier', 'weight_decay'):
            require_number(f'model.tuning.{name}', getattr(self, name))
        for name in ('warmup_fraction', 'label_smoothing', *_JITTER_CHECK_KEYS):
            require_number(f'model.tuning.{name}', getattr(self, name), 1)


def has_trainable_batch_norm(network: Classifier) -> bool:
    """Whether the backbone has BatchNorm layers and freezes none of them."""
    was_training, backbone = network.backbone.training, network.backbone.train()
    is_training = [module.training for module in batch_norms(backbone)]
    backbone.train(was_training)
    return bool(is_training) and all(is_training)


def update_batch_norm_statistics(network: Classifier, images: Images, inference: BatchInference) -> None:
    """Measure BatchNorm's running statistics on `images`, unless they are too few or the layers are frozen."""
    indices = np.arange(min(len(images), _STATISTICS_IMAGES))  # sorted by digest, so an unbiased sample
    if has_trainable_batch_norm(network) and len(indices) >= _STATISTICS_BATCH_SIZE:
        parts = np.array_split(indices, len(indices) // _STATISTICS_BATCH_SIZE)
        batches = inference.batches(network.normalise, images, parts, 'Measuring statistics')
        hardware = inference.hardware
        may_overflow = hardware.chosen_precision == 'fp16'
        with (hardware.in_fp32() if may_overflow else hardware).autocast():
            torch.optim.swa_utils.update_bn(batches, network.backbone, hardware.device)


def _compute_cache_key(settings: list[Any], network: Classifier, *arrays: np.ndarray) -> str:
    return digest_network([*settings, network.normalise.size, network.recipe], network, *arrays)


class FineTunedEncoder(Encoder):
    """The features of a fine-tuned network, with the BatchNorm statistics of the images in `domain`."""

    relative_cost = 0

    def __init__(self, network: Classifier, domain: Images, inference: BatchInference) -> None:
        super().__init__('the fine-tuned network', network.normalise.size)
        self._network, self._domain = network, domain.streamed_at(self.input_size)
        self._inference = replace(inference, crop=self.input_size)

    @cached_property
    def key(self) -> str:
        return _compute_cache_key(['features'], self._network, self._domain.keys[:_STATISTICS_IMAGES])

    def network(self) -> nn.Module:
        network = copy.deepcopy(self._network)
        update_batch_norm_statistics(network, self._domain, self._inference)
        network.head = nn.Identity()
        return network


class FineTunedNetwork(nn.Module):
    """Checkpoints store it, so a resumed run does not fine-tune again. The run's optimizer does not update it."""

    is_tuned: Tensor
    uses_transform: Tensor  # for each field of Jitter

    def __init__(
        self, network: dict[str, Any], tuning: dict[str, Any], jitter: Jitter, num_classes: int, input_size: int
    ) -> None:
        super().__init__()
        self.config = build_dataclass(FineTuningConfig, tuning, 'model.tuning')
        with torch.random.fork_rng([]):
            torch.manual_seed(0)  # the head is independent of the student, so that all students share a cache entry
            self.network = MODELS.build(network, default_args={'num_classes': num_classes, 'input_size': input_size})
        self._trainable = [name for name, parameter in self.network.named_parameters() if parameter.requires_grad]
        self.requires_grad_(False)
        self.register_buffer('is_tuned', torch.tensor(False))
        self.register_buffer('uses_transform', torch.ones(len(asdict(jitter)), dtype=torch.bool))
        self._initial_jitter = jitter

    @property
    def jitter(self) -> Jitter:
        """The configured jitter without the transforms that were found to erase the differences between classes."""
        magnitudes = zip(astuple(self._initial_jitter), self.uses_transform.tolist(), strict=True)
        return Jitter(*(magnitude if is_used else 0 for magnitude, is_used in magnitudes))

    def fit(self, source: Split, inference: BatchInference, seed: int) -> None:
        """The first rank trains, and all ranks load its weights."""
        if not self.is_tuned:
            state_dict, jitter = distributed.on_first_rank(
                lambda: self._train_with_safe_jitter(source, inference, seed)
            )
            self.network.load_state_dict(state_dict)
            self.uses_transform.copy_(torch.tensor([magnitude > 0 for magnitude in astuple(jitter)]))
            self.is_tuned.fill_(True)

    def _train_with_safe_jitter(self, source: Split, inference: BatchInference, seed: int) -> tuple[StateDict, Jitter]:
        """A network that cannot fit its jittered training images is trained again without the transforms at fault."""
        config, jitter, tuned = self.config, self._initial_jitter, copy.deepcopy(self.network)
        state_dict = self._load_or_train(source, jitter, inference.hardware, seed)
        tuned.load_state_dict(state_dict)
        check = JitterCheck(source, inference, tuned.normalise.size)
        if check.measure_error(tuned, jitter) > config.max_jitter_error:
            erasing = check.find_erasing_transforms(
                self.network, jitter, config.min_probe_accuracy, config.min_margin_ratio
            )
            if erasing:
                announce(f'The jitter erases differences between classes. Disabling its {", ".join(erasing)}.')
                jitter = replace(jitter, **dict.fromkeys(erasing, 0))
                state_dict = self._load_or_train(source, jitter, inference.hardware, seed)
        return state_dict, jitter

    def _load_or_train(self, source: Split, jitter: Jitter, hardware: Hardware, seed: int) -> StateDict:
        config = {key: value for key, value in asdict(self.config).items() if key not in _JITTER_CHECK_KEYS}
        rounding = [hardware.device.type, hardware.chosen_precision, hardware.uses_winograd]
        settings = [_CACHE_VERSION, DECODER_VERSION, config, asdict(jitter), seed, rounding, self._trainable]
        path = (
            cache_folder('networks')
            / f'{_compute_cache_key(settings, self.network, source.images.keys, source.labels)}.pth'
        )
        if not path.is_file():
            with memory.advising(f'Lower model.tuning.batch_size from {self.config.batch_size}.'):
                state_dict = self._train(source, jitter, hardware, seed)
            with atomic_write(path) as file:
                torch.save(state_dict, file)
        return torch.load(path, map_location='cpu', weights_only=True)

    def _train(self, source: Split, jitter: Jitter, hardware: Hardware, seed: int) -> StateDict:
        config, network, rng = self.config, copy.deepcopy(self.network).train(), random_for(seed, 'tuning')
        classes, draw_count = list(rows_by_class(source.labels).values()), config.steps * config.batch_size
        pool = np.concatenate([np.resize(rng.permutation(rows), -(-draw_count // len(classes))) for rows in classes])
        indices, batches = np.unique(rng.permutation(pool)[:draw_count], return_inverse=True)
        pixels = torch.from_numpy(source.images.streamed_at(network.normalise.size)[indices])
        labels = torch.from_numpy(source.labels[indices])
        augment = Views(network.normalise.size, flip=False, jitter=jitter)

        for name in self._trainable:
            network.get_parameter(name).requires_grad_(True)
        if hardware.uses_winograd:
            use_winograd(network)
        head = [parameter for name, parameter in network.named_parameters() if not name.startswith('backbone.')]
        groups = [{'params': list(network.backbone.parameters())}, {'params': head}]
        optimizer = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
        rates = [config.lr, config.head_lr_multiplier * config.lr]
        scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, rates, config.steps, pct_start=config.warmup_fraction
        )
        scaler = hardware.loss_scaler()
        guard = StatisticsGuard(network, scaler.is_enabled())
        torch.manual_seed(int(rng.integers(2**63)))  # for dropout
        losses = []
        for batch in track(batches.reshape(config.steps, -1), 'Fine-tuning on the source'):
            images, targets = augment('jitter', pixels[batch].to(hardware.device), rng), labels[batch]
            optimizer.zero_grad()
            with guard:
                with hardware.autocast():
                    logits = network(images)
                    loss = F.cross_entropy(logits, targets.to(logits.device), label_smoothing=config.label_smoothing)
                scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            losses.append(loss.detach())
        last_losses = losses[-_MAX_SKIPPED_STEPS:] if scaler.is_enabled() else losses[-1:]
        if not torch.stack(last_losses).isfinite().any():
            raise GradaError(
                f'Fine-tuning on the source ended with a NaN loss. Lower model.tuning.lr from {config.lr}.'
            )
        return {name: value.cpu() for name, value in network.state_dict().items()}
