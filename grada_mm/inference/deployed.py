"""A stored student as it is deployed: pixels in, probabilities and familiarity out, in fp32."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from grada_mm.artifacts.models import StoredStudent
from grada_mm.engine import checkpoints
from grada_mm.models.calibration import THRESHOLD, Calibration
from grada_mm.utils.hardware import flags


class Deployed(nn.Module):
    """Takes uint8 RGB images shaped (N, crop, crop, 3), as the ONNX file does.

    A student that was not calibrated gives its confidence as familiarity, and flags nothing as unfamiliar.
    """

    def __init__(self, stored: StoredStudent) -> None:
        super().__init__()
        self.student = checkpoints.student_of(stored)
        self.calibration = Calibration.from_state(stored.calibration) if stored.calibration else None
        self.familiarity_threshold = THRESHOLD if self.calibration else 0.0
        self.classes: list[str] = stored.card.classes
        self.preprocessing: dict[str, Any] = asdict(stored.card.preprocessing)
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.student.features(images.float().permute(0, 3, 1, 2))
        logits = self.student.head(features)
        if self.calibration:
            return self.calibration(features, logits)
        return logits.softmax(1), logits.softmax(1).amax(1)

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode(), flags.within_quota(), flags.without_tf32():
            probabilities, familiarity = self(torch.from_numpy(pixels).to(self.student.normalise.mean.device))
        return probabilities.cpu().numpy(), familiarity.cpu().numpy()

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        return self.run(pixels)[0]
