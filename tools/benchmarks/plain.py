"""The same methods as research code runs them: PIL transforms, a DataLoader, and an eager loop.

Only the heads and the losses are the package's, so that the arithmetic is the same.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from grada_mm.registry import MODELS
from grada_mm.utils.hardware import Hardware, cpu_count

DEVICE = Hardware().device.type
HALF = torch.float16 if Hardware().chosen_precision == 'fp16' else torch.bfloat16
Settings = dict[str, Any]


def network(config: Settings, crop: int, classes: int) -> nn.Sequential:
    name, size = config['backbone']['name'], config.get('input_size', crop)
    backbone = timm.create_model(name, num_classes=0, **({'img_size': size} if name.startswith('vit') else {}))
    head = MODELS.build(config['head'], default_args={'width': backbone.num_features, 'num_classes': classes})
    backbone.requires_grad_(not config.get('frozen'))
    if size != crop:
        backbone = nn.Sequential(nn.Upsample(size, mode='bilinear'), backbone)
    return nn.Sequential(backbone, head).to(DEVICE)


def transform(view: str, resize: int, crop: int) -> T.Compose:
    cropping = T.RandomResizedCrop(crop) if view.endswith('zoom') else T.RandomCrop(crop)
    strong = [T.RandAugment(2, 10)] if view.startswith('strong') else []
    last = [T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    return T.Compose([T.Resize((resize, resize)), cropping, T.RandomHorizontalFlip(), *strong, *last])


class Views:
    def __init__(self, names: tuple[str, ...], resize: int, crop: int) -> None:
        self.transforms = [transform(name, resize, crop) for name in names]

    def __call__(self, image: Any) -> list[torch.Tensor]:
        return [apply(image) for apply in self.transforms]


def train(settings: Settings, data: Path, classes: int, autocast: bool, tick: Callable[[float], None]) -> None:
    """Calls `tick` with the seconds spent waiting for data after every step."""
    model, loading = settings['model'], settings['train_dataloader']
    size, steps = loading['batch_size'], settings['train_cfg']['steps_per_episode']
    networks = {who: network(model[who], loading['crop'], classes) for who in ('student', 'teacher') if who in model}
    student, losses = (
        networks['student'],
        {key: MODELS.build(value) for key, value in model.items() if key.endswith('_loss')},
    )
    optimiser = torch.optim.SGD(nn.ModuleDict(networks).parameters(), 1e-4, momentum=0.9, weight_decay=5e-4)
    scaler = torch.amp.GradScaler(DEVICE, enabled=autocast and HALF is torch.float16)
    torch.backends.cudnn.benchmark = True

    def stream(domain: str, count: int, *views: str) -> Iterator[Any]:
        images = ImageFolder(data / domain, Views(views, loading['resize'], loading['crop']))
        workers = min(4, cpu_count() // 2)
        sampler = RandomSampler(images, num_samples=count * (steps + 8))
        return iter(DataLoader(images, count, sampler=sampler, num_workers=workers, pin_memory=DEVICE == 'cuda'))

    def grada(labelled: Any, target: Any) -> torch.Tensor:
        (images, labels), teacher = labelled, networks['teacher']
        logits, *edges = teacher[1].graph(teacher[0](images))
        supervised = F.cross_entropy(logits, labels) + F.cross_entropy(student(images), labels)
        return supervised + losses['edge_loss'](*edges, labels) + losses['mcc_loss'](teacher(target[0]))

    def mcc(labelled: Any, target: Any) -> torch.Tensor:
        on_source, on_target = student(torch.cat([labelled[0], target[0]])).chunk(2)
        return F.cross_entropy(on_source, labelled[1]) + losses['mcc_loss'](on_target)

    def dark(phase: int) -> Callable[..., torch.Tensor]:
        guide, pupil = (student[1].source, student[1].target)[:: 1 - 2 * phase]

        def loss(*batches: Any) -> torch.Tensor:
            images = [batches[phase][0], *batches[2][:2]]
            labelled, weak, strong = student[0](torch.cat(images)).split(list(map(len, images)))
            refining = sum(losses['refining_loss'](guide(weak), guide(strong), 0.5).values())
            distilling = losses['distilling_loss'](pupil(strong), guide(weak))
            return F.cross_entropy(guide(labelled), batches[phase][1]) + distilling + refining

        return loss

    if model['type'] == 'DARK':
        drawn = min(classes, model['classes_per_batch'])
        streams = [stream('source', drawn * model['source_per_class'], 'strong')]
        streams += [
            stream('target', drawn * model['shots_per_class'], 'strong'),
            stream('target', size, 'weak', 'strong_zoom'),
        ]
        phases = [dark(0), dark(1)]
    else:
        streams = [stream(domain, size, model.get('view', 'weak')) for domain in ('source', 'target')]
        phases = [{'GraDA': grada, 'MCC': mcc}[model['type']]]
    for _ in range(steps):
        start = time.perf_counter()
        loaded = list(map(next, streams))
        waited = time.perf_counter() - start
        batches = [[tensor.to(DEVICE, non_blocking=True) for tensor in (*views, labels)] for views, labels in loaded]
        for phase in phases:
            with torch.autocast(DEVICE, HALF, enabled=autocast):
                loss = phase(*batches)
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
        loss.item()
        tick(waited)


def train_skada(settings: Settings, data: Path, classes: int, tick: Callable[[float], None]) -> None:
    """SKADA takes arrays, so its images are decoded and augmented once, outside the timing."""
    from skada.deep import MCC
    from skorch.callbacks import Callback

    class Tick(Callback):
        def on_batch_end(self, net: Any, **details: Any) -> None:
            tick(0.0)

    loading = settings['train_dataloader']
    count, view = (
        loading['batch_size'] * settings['train_cfg']['steps_per_episode'],
        transform('zoom', loading['resize'], loading['crop']),
    )
    domains = [
        itertools.islice(itertools.cycle(ImageFolder(data / name, view)), count) for name in ('source', 'target')
    ]
    images, labels = zip(*itertools.chain(*domains), strict=True)
    student = network(settings['model']['student'], loading['crop'], classes)
    options = {
        'batch_size': loading['batch_size'],
        'max_epochs': 1,
        'train_split': None,
        'verbose': 0,
        'device': DEVICE,
    }
    estimator = MCC(student, '0', T=2.5, lr=1e-4, optimizer__momentum=0.9, callbacks=[Tick()], **options)
    estimator.fit(torch.stack(images).numpy(), np.array(labels), sample_domain=np.repeat([1, -2], count))
