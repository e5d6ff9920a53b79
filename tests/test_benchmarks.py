"""Stand-in trees in each benchmark's layout.

With GRADA_SPLIT_LISTS set to a folder of the community's lists (mme/, ecb/, sentry/, cdan/), those are read too.
"""

import os
import re
from pathlib import Path

import pytest
from helpers import TINY, VIT, call, make_domain, make_image

import grada_mm
from grada_mm.apis.check_data import check_data
from grada_mm.datasets.benchmarks import BENCHMARKS
from grada_mm.datasets.classes import encode
from grada_mm.datasets.datasets import BenchmarkDataset
from grada_mm.datasets.digits import digits_root
from grada_mm.datasets.layouts import Layout
from grada_mm.datasets.splits import load_task
from grada_mm.datasets.task import Task
from grada_mm.errors import GradaError


def load(benchmark, root, source, target, **task):
    return load_task({'benchmark': benchmark, 'root': root, 'source': source, 'target': target, **task}, 8, 0)


def classes_of(data, split):
    return sorted(data.classes[label] for label in split.labels)


@pytest.mark.parametrize(
    ('name', 'classes', 'tasks'),
    [
        ('visda', 12, 1),
        ('office_home', 65, 12),
        ('domainnet126', 126, 7),
        ('mini_domainnet', 40, 12),
        ('office31', 31, 6),
        ('imageclef', 12, 6),
        ('pacs', 7, 12),
    ],
)
def test_the_table(name, classes, tasks):
    assert (len(set(BENCHMARKS[name].classes)), len(set(BENCHMARKS[name].tasks()))) == (classes, tasks)


def test_visda_runs_on_a_stand_in_tree(tmp_path):
    for seed, domain in enumerate(('train', 'validation')):
        folder = make_domain(tmp_path / 'data' / domain, dict.fromkeys(BENCHMARKS['visda'].classes, 1), seed)
        lines = [f'{name}/0.png {number}\n' for number, name in enumerate(BENCHMARKS['visda'].classes)]
        (folder / 'image_list.txt').write_text(''.join(lines))
    options = TINY | {'model.teacher.backbone': VIT, 'train_cfg.episodes': 2}
    results = grada_mm.train(
        'configs/grada/visda_r101.py', options, data_root=tmp_path, work_dir=tmp_path / 'run'
    ).results()
    assert (results['metric'], results['scored_images']) == ('mean_class_accuracy', 12)


def test_without_data_it_says_where_to_get_it(tmp_path):
    output = call('tools/train.py', 'configs/grada/visda_r101.py', cwd=tmp_path, succeeds=False)
    assert 'taskcv-2017-public' in output and 'validation/<class>' in output and 'Traceback' not in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    'spelling', ['Real World', 'Real_World', 'Real_world', 'real_world', 'RealWorld', 'Real', 'real']
)
def test_office_home_as_it_unpacks(spelling, tmp_path):
    make_domain(tmp_path / 'OfficeHomeDataset_10072016' / 'Art', {'Alarm_Clock': 1, 'TV': 1})
    make_domain(tmp_path / 'OfficeHomeDataset_10072016' / spelling, {'alarm clock': 2, 'Drill': 1}, seed=1)
    data = load('office_home', tmp_path, 'Ar', 'Rw')
    assert classes_of(data, data.target) == ['Alarm_Clock', 'Alarm_Clock', 'Drill']


def test_the_communitys_shots_are_used_when_present(tmp_path):
    make_domain(tmp_path / 'webcam' / 'images', {'mug': 1, 'pen': 1})
    make_domain(tmp_path / 'amazon', {'mug': 3, 'pen': 3}, seed=1)  # without its images/ level
    assert load('office31', tmp_path, 'W', 'A', shots=1).shots_origin.startswith('seeded')
    (tmp_path / 'txt').mkdir()
    file = tmp_path / 'txt' / 'labeled_target_images_amazon_1.txt'
    file.write_text('amazon/images/mug/2.png 17\namazon/images/pen/0.png 19\n')
    data = load('office31', tmp_path, 'W', 'A', shots=1)
    assert data.shots_origin == str(file) and len(data.test) == 4
    assert sorted(data.shots.images.paths) == [f'{tmp_path}/amazon/mug/2.png', f'{tmp_path}/amazon/pen/0.png']


def test_domainnet_keeps_its_126_classes_out_of_345(tmp_path):
    for seed, domain in enumerate(('real', 'clipart')):
        make_domain(tmp_path / domain, {'airplane': 1, 'ant': 1, 'zebra': 1}, seed)
    text = check_data('configs/grada/domainnet126_r34.py', data_root=tmp_path)
    assert re.search(r'all images +2 +2\nknown total +70358 +18703', text) and 'airplane' not in text


def test_mini_domainnet_scores_its_held_out_list(tmp_path):
    for seed, domain in enumerate(('real', 'clipart')):
        make_domain(tmp_path / domain, {'airplane': 3, 'donut': 3}, seed)
        for part, numbers in (('train', (0, 1)), ('test', (2,))):
            lines = [
                f'{domain}/{name}/{n}.png {label}\r\n'
                for name, label in (('airplane', 0), ('donut', 39))
                for n in numbers
            ]
            (tmp_path / f'{domain}_{part}_mini.txt').write_text(''.join(lines))
    options = TINY | {'model.teacher.backbone': VIT}
    results = grada_mm.train(
        'configs/grada/mini_domainnet_r50.py', options, data_root=tmp_path, work_dir=tmp_path / 'run'
    ).results()
    assert {name: split['images'] for name, split in results['splits'].items()} == {'source': 4, 'target': 4, 'test': 2}
    assert results['scored_images'] == 2


def test_imageclef_takes_its_labels_from_the_lists(tmp_path):
    make_image(tmp_path / 'c' / '1.jpg')
    make_image(tmp_path / 'p' / '2.JPEG', seed=1)
    with pytest.raises(GradaError, match='cList.txt was not found'):
        load('imageclef', tmp_path, 'C', 'P')
    (tmp_path / 'list').mkdir()
    (tmp_path / 'list' / 'cList.txt').write_text('c/113.hummingbird/1.jpg 2\r\n')
    (tmp_path / 'list' / 'pList.txt').write_text('p/2.JPEG 0\r\np/2.JPEG 11\r\n')
    data = load('imageclef', tmp_path, 'C', 'P')
    assert (classes_of(data, data.source), classes_of(data, data.target)) == (['bird'], ['aeroplane', 'people'])


def test_the_embedded_digits():
    assert [len(list((digits_root() / domain).glob('?/*.png'))) for domain in ('fonts', 'handwritten')] == [3000, 1797]


LISTS = Path(os.environ.get('GRADA_SPLIT_LISTS', 'no such folder'))
COLLECTIONS = {
    'mme/multi': 'domainnet126',
    'ecb': 'domainnet126',
    'mme/office_home': 'office_home',
    'mme/office': 'office31',
    'sentry': 'mini_domainnet',
    'cdan/office': 'office31',
    'cdan/office-home': 'office_home',
    'cdan/visda-2017': 'visda',
    'cdan/image-clef': 'imageclef',
    'cdan/image-clef/list': 'imageclef',
}


@pytest.mark.skipif(not LISTS.is_dir(), reason='GRADA_SPLIT_LISTS is not set')
@pytest.mark.parametrize('collection', COLLECTIONS)
def test_the_communitys_lists(collection, tmp_path):
    benchmark, entries = BENCHMARKS[COLLECTIONS[collection]], {}
    flat = benchmark.labels_by_number
    for file in (LISTS / collection).glob('*.txt'):
        name = re.sub(r'.*_images_|(_\d+|_list|List|_train_mini|_test_mini)?\.txt', '', file.name)
        if name != 'b':  # ImageCLEF's Bing domain is in no task
            folder = tmp_path / benchmark.domain(name).name
            rows = [line.rsplit(' ', 1)[0].split('/') for line in file.read_text().splitlines()]
            entries[file] = benchmark.domain(name), [folder.joinpath(*row[-1 if flat else -2 :]) for row in rows]
    paths = {path for _, listed in entries.values() for path in listed}
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        path.touch()

    layout = Layout(benchmark, tmp_path, LISTS / collection)
    for file, (domain, listed) in entries.items():
        listing = layout.listed(domain, [file.name])
        assert listing.paths == list(map(str, listed))
        assert set(encode(listing, benchmark.classes)) == set(range(len(benchmark.classes)))
        assert flat or listing.labels == [path.parent.name for path in listed]
        if 'target' not in file.name:
            assert len(listed) == (domain.test_images if '_test_' in file.name else domain.images)
    for source, target in benchmark.tasks() if collection not in ('ecb', 'cdan/visda-2017') else ():
        shots = 3 if collection.startswith('mme') else 0
        found = BenchmarkDataset(
            Task(benchmark.name, source, target, shots, str(tmp_path), lists=str(LISTS / collection))
        ).listings()
        assert len(found.source.paths) == benchmark.domain(source).images
        assert not shots or (
            len(found.shots.paths) == 3 * len(found.classes) and set(found.shots.paths).isdisjoint(found.target.paths)
        )
