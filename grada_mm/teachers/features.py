"""Frozen features, computed once for each image or text and kept in the cache by content."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor

from grada_mm.artifacts.files import cache_folder
from grada_mm.datasets.batch_inference import BatchInference
from grada_mm.datasets.cache import DECODER_VERSION, Images
from grada_mm.errors import GradaError
from grada_mm.models.encoders import Encoder
from grada_mm.utils import distributed

_VERSION = 3  # part of the cache key: raise it when an encoder's output changes

Computed = Iterable[tuple[np.ndarray, Tensor]]  # batches of rows and their features


@contextmanager
def _store(encoder: Encoder, precision: str) -> Iterator[sqlite3.Connection]:
    name = f'{xxhash.xxh3_64_hexdigest(encoder.key.encode())}-{precision}-v{DECODER_VERSION}-{_VERSION}'
    file = cache_folder('features') / f'{name}.sqlite'
    try:
        with closing(sqlite3.connect(file, timeout=600)) as store:
            store.execute('CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB)')
            yield store
    except sqlite3.Error as error:
        raise GradaError(f'The feature cache {file} failed: {error}. It is safe to delete.') from error


def _cached(
    encoder: Encoder, precision: str, keys: Sequence[bytes], compute: Callable[[np.ndarray], Computed]
) -> Tensor:
    """Each batch is committed as it is computed, so an interrupted pass goes on where it stopped."""
    with _store(encoder, precision) as store:

        def read(key: bytes) -> bytes | None:
            found = store.execute('SELECT vector FROM features WHERE key = ?', (key,)).fetchone()
            return found and found[0]

        missing = [row for row, key in enumerate(keys) if read(key) is None]
        for rows, vectors in compute(np.array(missing)) if missing else ():
            with store:
                entries = [(keys[row], vector.tobytes()) for row, vector in zip(rows, vectors.numpy(), strict=True)]
                store.executemany('INSERT OR IGNORE INTO features VALUES (?, ?)', entries)
        joined = bytearray()
        for key in keys:
            joined += read(key) or b''
    return torch.frombuffer(joined, dtype=torch.float32).view(len(keys), -1) if keys else torch.empty(0)


def extract_features(encoder: Encoder, images: Images, inference: BatchInference) -> Tensor:
    """The encoder's output for whole, uncropped images. Each rank computes its share."""
    mine = np.array_split(np.arange(len(images)), distributed.ranks())[distributed.rank()]
    share, inference = images.take(mine).streamed_at(encoder.input_size), replace(inference, crop=encoder.input_size)

    def compute(rows: np.ndarray) -> Computed:
        network, parts = encoder.network().to(inference.hardware.device).eval(), inference.split(rows)
        return zip(parts, inference.batches(network, share, parts, f'Encoding with {encoder.name}'), strict=True)

    precision = inference.hardware.chosen_precision
    return torch.cat(distributed.gather(_cached(encoder, precision, share.keys.tolist(), compute)))


def extract_normalized_features(encoder: Encoder, images: Images, inference: BatchInference) -> Tensor:
    """The unit vectors that a teacher uses."""
    return encoder.normalize_features(extract_features(encoder, images, inference))


def extract_backbone_features(encoder: Encoder, pooling: str, images: Images, inference: BatchInference) -> Tensor:
    """The output of the encoder as a student's backbone."""
    return encoder.select_backbone_features(extract_features(encoder, images, inference), pooling)


def embed_class_names(encoder: Encoder, classes: Sequence[str], prompts: Sequence[str]) -> Tensor:
    """A unit vector for each class: the mean text embedding of its name in every prompt."""
    texts = [prompt.replace('{}', re.sub(r'_|(?<=\w)-(?=\w)', ' ', name)) for name in classes for prompt in prompts]

    def compute(rows: np.ndarray) -> Computed:
        for part in np.array_split(rows, -(-len(rows) // 64)):
            yield part, encoder.encode_text([texts[row] for row in part])

    features = _cached(encoder, 'fp32', [b'text:' + text.encode(errors='replace') for text in texts], compute)
    return F.normalize(features.view(len(classes), len(prompts), -1).mean(1))
