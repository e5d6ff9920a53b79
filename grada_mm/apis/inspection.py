"""The arrays behind the report's figures that need a run's networks and images."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from grada_mm.apis.stored import reload_data
from grada_mm.artifacts.models import Checkpoint, StoredStudent
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import Images
from grada_mm.datasets.images import centre_crop
from grada_mm.engine import checkpoints
from grada_mm.engine.predictor import student_features
from grada_mm.models.classifier import Classifier
from grada_mm.models.heads import CAHead
from grada_mm.structures import NO_LABEL, random_for
from grada_mm.utils.hardware import Hardware, place

EMBEDDED_CLASSES, EMBEDDED_IMAGES = 10, 400  # as in the paper's figures; images for each domain


class Inspection:
    """`predicted` stands in for the target's labels where it has none."""

    def __init__(self, folder: RunFolder, predicted: np.ndarray) -> None:
        stored = Checkpoint.read(folder.last_checkpoint())
        self.data, self.algorithm = reload_data(stored), checkpoints.algorithm_of(stored)
        self.inference = BatchInference(Hardware(), stored.card.preprocessing.crop)
        place(self.algorithm, self.inference.hardware.device)
        test = self.data.test
        self.domains = [
            (self.data.source.images, self.data.source.labels),
            (test.images, np.where(test.labels == NO_LABEL, predicted, test.labels)),
        ]
        self.largest_classes = np.argsort(-np.bincount(self.domains[1][1]), kind='stable')

    def _sample(self, classes: np.ndarray, count: int) -> list[tuple[Images, np.ndarray]]:
        """Images of these classes and their labels, for each domain."""
        samples = []
        for images, labels in self.domains:
            rows = random_for('report').permutation(np.flatnonzero(np.isin(labels, classes)))[:count]
            samples.append((images.take(rows), labels[rows]))
        return [sample for sample in samples if len(sample[1])]

    def embeddings(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The student's features and the labels, for a sample of each domain."""
        samples = self._sample(self.largest_classes[:EMBEDDED_CLASSES], EMBEDDED_IMAGES)
        extract = partial(student_features, self.algorithm, self.algorithm.student, inference=self.inference)
        return [(extract(images).numpy(), labels) for images, labels in samples]

    def similarity(self) -> tuple[np.ndarray, list[str]] | None:
        """The CA head's S̃ for four images of two classes from both domains, and what each row is."""
        teacher = getattr(self.algorithm, 'teacher', None)
        if not isinstance(teacher, Classifier) or not isinstance(teacher.head, CAHead):
            return None
        features, names = [], []
        for label in self.largest_classes[:2]:
            for domain, (images, _) in zip(('source', 'target'), self._sample(label, 4), strict=False):
                features.append(self.inference(teacher.features, images))
                names += [f'{self.data.classes[label]} ({domain})'] * len(images)
        with torch.no_grad():
            graph = teacher.head.graph(torch.cat(features).to(self.inference.hardware.device))
        return graph.adjacency.cpu().numpy(), names

    def attention(self, baseline: RunFolder | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """A target image of each of four classes, and every network's Grad-CAM maps for its own prediction."""
        from pytorch_grad_cam import GradCAM

        samples = [self._sample(label, 1)[-1][0] for label in self.largest_classes[:4]]
        pixels = centre_crop(np.concatenate([images[np.arange(1)] for images in samples]), self.inference.crop)
        networks = {name: child for name, child in self.algorithm.named_children() if isinstance(child, Classifier)}
        if baseline:
            networks['source-only student'] = checkpoints.student_of(StoredStudent.read(baseline.student))
        inputs, maps = torch.from_numpy(pixels).permute(0, 3, 1, 2).float(), {}
        for name, network in networks.items():
            layer, reshape = _cam_layer(network.cpu(), inputs[:1])
            if layer is not None:
                with GradCAM(network, [layer], reshape_transform=reshape) as cam:
                    maps[name] = cam(inputs.requires_grad_(), targets=None)  # a frozen network has no other
        place(self.algorithm, self.inference.hardware.device)
        return pixels, maps


def _cam_layer(network: Classifier, example: Tensor) -> tuple[nn.Module | None, Any]:
    """A ViT's tokens before its last attention; for another network, the last module that gives a feature map."""
    net: Any = network.backbone.net
    if hasattr(net, 'num_prefix_tokens') and hasattr(net, 'blocks'):

        def as_map(tokens: Tensor) -> Tensor:
            return tokens[:, net.num_prefix_tokens :].transpose(1, 2).unflatten(2, net.patch_embed.grid_size)

        return net.blocks[-1].norm1, as_map
    found: list[nn.Module | None] = [None]

    def note(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2] == output.shape[3] > 1:
            found.append(module)

    handles = [module.register_forward_hook(note) for module in net.modules()]
    with torch.no_grad():
        network(example)
    for handle in handles:
        handle.remove()
    return found[-1], None
