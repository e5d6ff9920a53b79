"""Sampling and augmentation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from grada_mm.datasets.loader import Loader, LoaderSettings
from grada_mm.datasets.sampling import balanced, rows_by_class, shuffled
from grada_mm.datasets.splits import load_task
from grada_mm.datasets.views import GREY, OPERATIONS, Views, rand_augment
from grada_mm.structures import Stream


@given(st.integers(1, 30), st.integers(1, 100), st.integers(0, 9))
def test_no_row_repeats_before_all_are_used(count, draws, seed):
    rows = shuffled(count, draws, seed)
    assert len(rows) == draws and np.ptp(np.bincount(rows, minlength=count)) <= 1
    assert (rows == shuffled(count, draws, seed)).all()


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=40),
    st.integers(1, 6),
    st.integers(1, 4),
    st.permutations(range(6)),
)
def test_balanced_batches(labels, classes, each, preference):
    labels = np.array(labels)
    rows = balanced(rows_by_class(labels), np.array(preference), classes, classes * each, 0)
    chosen = [label for label in preference if label in labels][:classes]
    assert labels[rows].tolist() == np.repeat(chosen, each).tolist()
    assert all(len(set(rows[labels[rows] == label])) == min(each, (labels == label).sum()) for label in chosen)


def test_ranks_share_out_a_pool_and_a_swap_takes_effect(data):
    task = load_task({'benchmark': 'folders', **data}, 8, 0)
    drawn = []
    for rank in range(2):
        loader = Loader(task.training, LoaderSettings(5, 8, 8, flip=False), 0, torch.device('cpu'), rank, 2)
        loader.pseudo_labels[:4] = 2
        for batches in loader.episode({'all': Stream('combined', 5)}, 0, 4):
            batch = batches['all']
            drawn += [
                (image.numpy().tobytes(), int(label))
                for image, label in zip(batch.images.permute(0, 2, 3, 1), batch.labels, strict=True)
            ]
    pixels = [*task.source.images[np.arange(36)], *task.target.images[np.arange(4)]]
    assert sorted(drawn) == sorted(
        zip((image.tobytes() for image in pixels), [*task.source.labels, 2, 2, 2, 2], strict=True)
    )


IMAGE = np.random.default_rng(0).integers(20, 230, (12, 12, 3), dtype=np.uint8)


@pytest.mark.parametrize('flip', [False, True])
def test_each_image_gets_its_own_crop(flip):
    views = Views(10, flip)('weak', torch.from_numpy(np.stack([IMAGE] * 300)), np.random.default_rng(0))
    crops = [IMAGE[y : y + 10, x : x + 10] for y in range(3) for x in range(3)]
    crops += [crop[:, ::-1] for crop in crops] * flip
    assert {view.numpy().tobytes() for view in views.permute(0, 2, 3, 1)} == {crop.tobytes() for crop in crops}


@pytest.mark.parametrize('view', ['zoom', 'strong', 'strong_zoom'])
def test_other_views_vary_and_leave_their_input_alone(view):
    pixels = torch.from_numpy(np.stack([np.tile(IMAGE, (4, 4, 1))] * 40))
    views = Views(40)(view, pixels, np.random.default_rng(0))
    assert views.shape == (40, 3, 40, 40) and views.dtype == torch.uint8 and len(views.unique(dim=0)) == 40
    assert (pixels == pixels[0]).all()


def test_cutout_is_one_square_of_each_images_own_cut_off_at_the_edges(monkeypatch):
    for name in OPERATIONS:
        monkeypatch.setitem(OPERATIONS, name, OPERATIONS['identity'])
    images = rand_augment(torch.zeros(400, 3, 12, 12, dtype=torch.uint8), np.random.default_rng(0), cutout=4)
    spans = [slice(max(centre - 2, 0), centre + 2) for centre in range(12)]
    squares = torch.zeros(12, 12, 3, 12, 12, dtype=torch.uint8)
    for y, x in np.ndindex(12, 12):
        squares[y, x, :, spans[y], spans[x]] = GREY
    drawn, possible = ({image.numpy().tobytes() for image in batch} for batch in (images, squares.flatten(0, 1)))
    assert drawn <= possible and len(drawn) > 120


@pytest.mark.parametrize(
    ('name', 'reference'),
    [
        ('autocontrast', ImageOps.autocontrast),
        ('equalize', ImageOps.equalize),
        ('brightness', lambda image: ImageEnhance.Brightness(image).enhance(0.5)),
        ('colour', lambda image: ImageEnhance.Color(image).enhance(0.5)),
        ('contrast', lambda image: ImageEnhance.Contrast(image).enhance(0.5)),
        ('sharpness', lambda image: ImageEnhance.Sharpness(image).enhance(0.5)),
        ('posterize', lambda image: ImageOps.posterize(image, 6)),
        ('solarize', lambda image: ImageOps.solarize(image, 128)),
        ('rotate', lambda image: image.rotate(15, Image.Resampling.BILINEAR)),
        ('translate_x', lambda image: image.rotate(0, translate=(-9, 0))),
        ('translate_y', lambda image: image.rotate(0, translate=(0, -9))),
        ('shear_x', lambda image: image.transform((60, 60), 0, (1, 0.15, -4.5, 0, 1, 0), Image.Resampling.BILINEAR)),
        ('shear_y', lambda image: image.transform((60, 60), 0, (1, 0, 0, 0.15, 1, -4.5), Image.Resampling.BILINEAR)),
    ],
)
def test_randaugment_matches_pillow(name, reference):
    pixels = np.tile(IMAGE, (5, 5, 1))
    ours = OPERATIONS[name](torch.from_numpy(pixels).permute(2, 0, 1)[None], np.array([0.5]))[0].permute(1, 2, 0)
    np.testing.assert_allclose(ours.int()[8:-8, 8:-8], np.array(reference(Image.fromarray(pixels)))[8:-8, 8:-8], atol=2)
