"""Users' folders and lists, good and bad."""

import shutil

import numpy as np
import pytest
from helpers import log_of, make_domain, make_image, read_csv, tiny_train
from hypothesis import given
from hypothesis import strategies as st

from grada_mm.apis.check_data import check_data
from grada_mm.datasets.splits import load_task
from grada_mm.errors import GradaError


def load(source, target, seed=0, **task):
    return load_task({'benchmark': 'folders', 'source': str(source), 'target': str(target), **task}, 8, seed)


def named(data, split):
    """Each image's folder, with the class that it was given."""
    return {
        (path.split('/')[-2], data.classes[label]) for path, label in zip(split.images.paths, split.labels, strict=True)
    }


def listed(file, folder, numbers, prefix=None):
    lines = [
        f'{prefix or folder}/{path.parent.name}/{path.name} {numbers[path.parent.name]}\n'
        for path in sorted(folder.rglob('*.png'))
    ]
    file.write_text(''.join(lines))
    return file


SAME = {('ant', 'ant'), ('bee', 'bee'), ('cat', 'cat')}


def test_lists_that_number_classes_differently_are_matched_by_name(data, tmp_path):
    source = listed(tmp_path / 's.txt', data['source'], {'ant': 1, 'bee': 2, 'cat': 3})
    loaded = load(source, listed(tmp_path / 't.txt', data['target'], {'ant': 2, 'bee': 0, 'cat': 1}))
    assert named(loaded, loaded.source) == named(loaded, loaded.target) == SAME


def test_where_names_cannot_settle_it_the_error_shows_the_clash(data, tmp_path):
    source = listed(tmp_path / 's.txt', data['source'], {'ant': 0, 'bee': 0, 'cat': 1})
    with pytest.raises(GradaError, match="'bee' is 0 in the first, 1 in the second"):
        load(source, listed(tmp_path / 't.txt', data['target'], {'ant': 0, 'bee': 1, 'cat': 1}))


def test_bare_numbers_follow_a_source_list_and_are_refused_beside_a_source_folder(data, tmp_path):
    make_image(tmp_path / 'a.png')
    (tmp_path / 't.txt').write_text('a.png 7\n')
    loaded = load(listed(tmp_path / 's.txt', data['source'], {'ant': 9, 'bee': 7, 'cat': 8}), tmp_path / 't.txt')
    assert loaded.classes[loaded.target.labels[0]] == 'bee'
    with pytest.raises(GradaError, match='gives classes as numbers'):
        load(data['source'], tmp_path / 't.txt')


@pytest.mark.parametrize('prefix', ['/home/someone/data/target', 'D:\\images\\target', './target', 'target'])
def test_paths_from_another_machine_are_found(prefix, data, tmp_path):
    shutil.copytree(data['target'], tmp_path / 'target')
    (tmp_path / 'lists').mkdir()
    file = listed(tmp_path / 'lists' / 't.txt', tmp_path / 'target', {'ant': 0, 'bee': 1, 'cat': 2}, prefix)
    assert len(load(data['source'], file).target) == 25


def test_a_class_missing_from_the_target_shifts_no_index(data, tmp_path):
    loaded = load(data['source'], make_domain(tmp_path, {'ant': 2, 'cat': 2}))
    assert sorted(loaded.target.labels) == [0, 0, 2, 2]


def test_a_target_class_that_the_source_lacks_is_named(data, tmp_path):
    make_domain(tmp_path, {'ant': 1, 'dog': 1})
    with pytest.raises(GradaError, match="source lacks: 'dog'"):
        load(data['source'], tmp_path)
    assert (load(data['source'], tmp_path, ignore_target_labels=True).target.labels == -1).all()


def test_case_spaces_and_wrapping_folders_do_not_matter(tmp_path):
    source = make_domain(tmp_path / 's' / 'images', {'Alarm_Clock': 1, 'TV': 1}).parent
    loaded = load(source, make_domain(tmp_path / 't', {'alarm clock': 1, 'tv': 1}, seed=1))
    assert named(loaded, loaded.target) == {('alarm clock', 'Alarm_Clock'), ('tv', 'TV')}


def test_train_and_val_folders_are_not_classes(data, tmp_path):
    for seed, part in enumerate(('train', 'Val')):
        make_domain(tmp_path / part, {'ant': 1, 'bee': 1, 'cat': 1}, seed)
    loaded = load(tmp_path, data['target'])
    assert named(loaded, loaded.source) == SAME and len(loaded.source) == 6


def test_clutter_is_neither_image_nor_class(data, tmp_path):
    source = shutil.copytree(data['source'], tmp_path / 's')
    for name in (
        '.DS_Store',
        'ant/Thumbs.db',
        'ant/._0.png',
        '__MACOSX/ant/0.png',
        '.ipynb_checkpoints/0.png',
        'docs/a.txt',
        'run/last_checkpoint',
        'run/figures/curves.png',
    ):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text('clutter')
    (source / 'ant' / 'loop').symlink_to(source)
    loaded = load(source, data['target'])
    assert loaded.classes == ['ant', 'bee', 'cat'] and len(loaded.source) == 36


def test_bad_files_make_one_error_or_are_skipped_and_counted(data, tmp_path):
    target = shutil.copytree(data['target'], tmp_path / 't')
    file = listed(tmp_path / 't.txt', target, {'ant': 0, 'bee': 1, 'cat': 2})
    (target / 'ant' / '0.png').unlink()
    (target / 'ant' / '1.png').write_bytes(b'')
    (target / 'bee' / '0.png').write_bytes((target / 'bee' / '0.png').read_bytes()[:200])
    for attempt in (check_data, lambda config, **flags: tiny_train('grada', tmp_path / 'run', flags)):
        with pytest.raises(GradaError, match=r'(?s)^3 images.*0.png \(missing\).*1.png \(empty\).*truncated.*skip_bad'):
            attempt('configs/grada/folders_r18.py', source=data['source'], target=file)
    run = tiny_train('source_only', tmp_path / 'run', data | {'target': file}, {'task.skip_bad': True})
    assert (run.results()['skipped_images'], run.results()['scored_images']) == (3, 22) and 'Skipped 3' in log_of(run)


@pytest.mark.parametrize('method', ['grada', 'grada_plus', 'mcc'])
def test_splits_smaller_than_a_batch_train(method, tmp_path):
    data = {
        'source': make_domain(tmp_path / 's', {'a': 1, 'b': 2}),
        'target': make_image(tmp_path / 't' / 'x.png').parent,
    }
    run = tiny_train(method, tmp_path / 'run', data)
    assert len(read_csv(run.predictions)) == 1 and 'accuracy is unknown' in log_of(run)
    assert (
        run.results()['accuracy']
        is run.results()['mean_class_accuracy']
        is run.results().get('teacher_accuracy')
        is None
    )


@pytest.mark.parametrize(
    ('counts', 'message'),
    [({}, 'holds no images'), ({'a': 2}, 'has 1 classes'), ({'.': 2}, 'have no class')],
)
def test_an_unusable_source(counts, message, data, tmp_path):
    with pytest.raises(GradaError, match=message):
        load(make_domain(tmp_path, counts), data['target'])


def test_too_many_classes_are_refused_before_any_image_is_read(data, tmp_path):
    (tmp_path / 's.csv').write_text(''.join(f'{number}.jpg,c{number}\n' for number in range(10_001)))
    with pytest.raises(GradaError, match='10,001 classes'):
        load(tmp_path / 's.csv', data['target'])


def test_labelled_examples_that_are_also_in_the_target_are_predicted_but_not_scored(data, tmp_path):
    labelled = make_domain(tmp_path / 'labelled', {'ant': 1, 'bee': 2}, seed=2, shift=30)
    run = tiny_train('dark', tmp_path / 'run', data, {'task.shots': 0}, labelled=labelled)
    assert run.results()['scored_images'] == 22 and len(read_csv(run.predictions)) == 25
    text = check_data('configs/grada/folders_r18.py', labelled=labelled, **data)
    assert '3 images of the target are also in the shots' in text and 'The shots has no image of: cat' in text


@given(st.integers(1, 6), st.integers(0, 20))
def test_seeded_shots(data, shots, seed):
    fewer, more = (load(**data, shots=count, seed=seed) for count in (shots, shots + 1))
    assert np.bincount(fewer.shots.labels).tolist() == [shots] * 3 and named(fewer, fewer.shots) == SAME
    assert sorted([*fewer.shots.images.paths, *fewer.test.images.paths]) == sorted(
        map(str, data['target'].rglob('*.png'))
    )
    assert set(fewer.shots.images.paths) < set(more.shots.images.paths)


def test_too_many_shots(data):
    with pytest.raises(GradaError, match="8 images of 'bee', too few for 9 shots"):
        load(**data, shots=9)
