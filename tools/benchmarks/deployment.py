"""Size and CPU latency, for one image at a time, of a GraDA+ run's teacher, student and exports.

grada-mm export RUN --int8 && python tools/benchmarks/deployment.py RUN
"""

import argparse
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import grada_mm
from grada_mm.artifacts.models import Checkpoint, StoredStudent
from grada_mm.artifacts.runs import RunFolder, read_arrays
from grada_mm.engine import checkpoints
from grada_mm.inference.deployed import Deployed
from grada_mm.inference.onnx_model import OnnxModel


def milliseconds(call: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(call, number=1, repeat=30))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('run', type=RunFolder)
    run = parser.parse_args().run
    stored, recorded = Checkpoint.read(run.path), read_arrays(run.evaluation, 'evaluation')
    pixels = np.zeros((1, *[stored.card.preprocessing.crop] * 2, 3), np.uint8)
    encoders = [encoder.network().eval() for encoder in checkpoints.algorithm_of(stored).teacher.encoders.values()]
    size = sum(parameter.nbytes for encoder in encoders for parameter in encoder.parameters())
    with torch.no_grad():
        latency = milliseconds(lambda: [encoder(torch.zeros(1, 3, 224, 224)) for encoder in encoders])
    print('| Model | Size (MB) | Accuracy | Same label as PyTorch | Latency (ms) |\n|---|---|---|---|---|')
    print(
        f"| teacher's image encoders | {size / 1e6:.0f} | {run.results()['teacher_accuracy']:.1f} | | {latency:.1f} |"
    )
    for file in (run.student, run.onnx, run.onnx_int8):
        model = (
            Deployed(StoredStudent.read(file)).probabilities
            if file == run.student
            else OnnxModel(file.read_bytes(), file)
        )
        predicted = np.array(
            [row['pred_label'] for row in grada_mm.Inferencer(file, 'cpu')(recorded['paths'].tolist())]
        )
        right, same = (100 * (predicted == recorded[key]).mean() for key in ('labels', 'student'))
        size, latency = file.stat().st_size, milliseconds(partial(model, pixels))
        print(f'| {file.name} | {size / 1e6:.0f} | {right:.1f} | {same:.1f} | {latency:.1f} |')
