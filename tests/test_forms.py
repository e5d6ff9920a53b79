"""One labelled set, kept in many ways, always reads as the same set."""

import csv
import io
import json
import os
import re
import shutil
from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st
from PIL import Image

from grada_mm.artifacts.files import digest_file
from grada_mm.cli.parser import build_parser
from grada_mm.config.load import load_settings
from grada_mm.datasets.splits import load_task
from grada_mm.errors import GradaError
from grada_mm.structures import NO_LABEL

CLASSES = ['dog', 'guitar', 'house']
ROWS = [(number, CLASSES[number // 4]) for number in range(12)]
SOURCE, TARGET, OTHER = range(3)  # the seeds of three sets of images


@cache
def content(domain, n):
    Image.new('RGB', (8, 8), (20 * n, 100 * domain, 0)).save(file := io.BytesIO(), 'PNG')
    return file.getvalue()


def filled(template, n, c):
    """A path or a row for image `n` of the class `c`, from a function or a format string."""
    if callable(template):
        return template(n, c)
    hot = ','.join(str(float(name == c)) for name in CLASSES)
    split = 'train' if n % 2 else 'val'
    return template.format(n=n, c=c, number=CLASSES.index(c), nth=n % 4, odd=n % 2, half=n // 2, hot=hot, split=split)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def lay(home, name_of, domain=SOURCE, rows=ROWS):
    for n, c in rows:
        write(home / filled(name_of, n, c), content(domain, n))
    return home


def table(path, header, row_of, rows=ROWS):
    return write(path, ''.join(f'{line}\n' for line in [*header, *(filled(row_of, n, c) for n, c in rows)]))


def load(source, target, **task):
    return load_task({'benchmark': 'folders', 'source': source, 'target': target, **task}, 8, 0)


def assert_same(data, expected):
    """Training sees nothing but these, so they decide the predictions."""
    assert data.classes == expected.classes and data.training.digests() == expected.training.digests()
    assert np.array_equal(data.target.labels, expected.target.labels)
    assert np.array_equal(data.source.images[np.arange(12)], expected.source.images[np.arange(12)])


def clean(home, domain=SOURCE):
    return lay(home, lambda n, c: f'{c}/{n}.png', domain)


@pytest.fixture(scope='module')
def source(tmp_path_factory):
    return clean(tmp_path_factory.mktemp('source'))


@pytest.fixture(scope='module')
def target(tmp_path_factory):
    return clean(tmp_path_factory.mktemp('target'), TARGET)


@pytest.fixture(scope='module')
def expected(source, target):
    data = load(source, target)
    assert data.classes == CLASSES and Counter(data.source.labels.tolist()) == {0: 4, 1: 4, 2: 4}
    return data


# Where the images lie; the table's name, header and rows.
TABLES = {
    'bare names': ('train_images/{n}.png', 'train.csv', ['image_id,label'], '{n}.png,{c}'),
    'ids': ('train/f00{n}.png', 'labels.csv', ['id,breed'], 'f00{n},{c}'),
    'ids under unknown titles': ('a{n}.png', 'list.csv', ['编号,类别'], 'a{n},{c}'),
    'ids that lost their zeros': ('images/{n:05d}.png', 'list.csv', ['id,label'], '{n},{c}'),
    'one-hot': ('{n}.png', 'truth.csv', ['image,dog,guitar,house'], '{n}.png,{hot}'),
    'dummies': ('{n}.png', 'truth.csv', ['image,label_dog,label_guitar,label_house'], '{n}.png,{hot}'),
    'mmpretrain': ('train/{c}/{n}.png', 'meta/train.txt', [], '{c}/{n}.png {number}'),
    'label studio': (
        'images/p ({n}).png',
        'export.csv',
        ['animal,annotator,created_at,id,image,lead_time'],
        '{c},1,2024-{n},{n},http://host/data/upload/3/9c1e44a{n:x}-p_{n}.png,2.{n}',
    ),
    'names with a hash': ('#{n}.png', 'list.txt', [], '#{n}.png {c}'),
    'rows with a hash': ('{n}.png', 'list.csv', ['# exported today', 'id,image,label'], '#{n},{n}.png,{c}'),
    'folders with a hash': ('# {odd}/{n}.png', 'list.txt', ['# path label'], '# {odd}/{n}.png {c}'),
    'stray quotes': ('{n}.png', 'list.csv', ['path,label'], lambda n, c: f'{n}.png,' + '"' * (n in (2, 7, 11)) + c),
    'foreign paths': ('{c}/{nth}.png', 'list.csv', ['path,label'], r'D:\work\{c}\{nth}.png,{c}'),
    'paths from a notebook': ('train/{c}/{nth}.png', 'list.csv', ['path,label'], '../input/train/{c}/{nth}.png,{c}'),
    'folder in a column': ('{split}/{half}.png', 'list.csv', ['file,label,split'], '{half}.png,{c},{split}'),
    'folder as the label': ('{c}/{nth}.png', 'list.csv', ['file,label'], '{nth}.png,{c}'),
    'label first': ('{n}.png', 'list.txt', [], '{c} {n}.png'),
    'mxnet': ('{c}/{n}.png', 'train.lst', [], '{n}\t{number}.000000\t{c}/{n}.png'),
    'a list in a cell': ('{n}.png', 'list.csv', ['file,labels'], "{n}.png,['{c}']"),
    'masks called labels': ('{n}.png', 'list.csv', ['label,image,ClassName'], 'gt/{n}.png,{n}.png,{c}'),
    'a row of units': ('{n}.png', 'list.csv', ['image_id,label,width', ',,px'], '{n}.png,{c},64{odd}'),
    'classes that the target has': ('{n}.png', 'list.csv', ['image,dx,sex'], '{n}.png,{c},s{odd}'),
    'json lines as json': ('{n}.png', 'list.json', [], '{{"file": "{n}.png", "label": "{c}"}}'),
}
# Where the labelled images lie, and where others that are no part of the set.
TREES = {
    'train and a flat test': ('train/{c}/{n}.png', 'test/{n}.png'),
    'test beside the classes': ('{c}/{n}.png', 'test/{n}.png'),
    'splits beside samples': ('{split}/{c}/{n}.png', 'samples/{n}.png'),
    'prefixed splits': ('seg_{split}/seg_{split}/{c}/{n}.png', None),
    'two domains': (lambda n, c: f'{"studio" if n % 2 else "web"}/{c}/{n}.png', None),
    'no_label': ('{c}/{n}.png', 'no_label/{n}.png'),
    'labelled and not': ('labeled_images/{c}/{n}.png', 'unlabeled_images/{n}.png'),
    'masks in each class': ('{c}/images/{n}.png', '{c}/masks/{n}.png'),
    'masks beside the images': ('images/{c}/{n}.png', 'masks/{c}/{n}.png'),
}
DOCUMENTS = {
    'records under a key': {'version': 1, 'rows': [{'file': f'{n}.png', 'label': c} for n, c in ROWS]},
    'pairs': [[f'{n}.png', c] for n, c in ROWS],
    'by class': {name: [f'{n}.png' for n, c in ROWS if c == name] for name in CLASSES},
    'pandas': {'file': {n: f'{n}.png' for n, _ in ROWS}, 'label': dict(ROWS)},
    'mmengine': {
        'metainfo': {'classes': CLASSES},
        'data_list': [{'img_path': f'{n}.png', 'gt_label': n // 4} for n, _ in ROWS],
    },
    'coco': {
        'categories': [{'id': number, 'name': name} for number, name in enumerate(CLASSES, 1)],
        'images': [{'id': n, 'file_name': f'{n}.png'} for n, _ in ROWS],
        'annotations': [{'image_id': n, 'category_id': n // 4 + 1} for n, _ in ROWS],
    },
    'datumaro': {
        'categories': {'label': {'labels': [{'name': name} for name in CLASSES]}},
        'items': [{'id': str(n), 'annotations': [{'type': 'label', 'label_id': n // 4}]} for n, _ in ROWS],
    },
}
LEGENDS = {
    'meta/classes.txt': 'dog\nguitar\nhouse\n',
    'labels.txt': '2 house\n0 dog\n1 guitar\n',
    'label_num_to_name_map.json': json.dumps(dict(enumerate(CLASSES))),
}


@pytest.mark.parametrize('name', TABLES)
def test_a_table_reads_as_class_folders_do(name, target, expected, tmp_path):
    images, file, header, row = TABLES[name]
    assert_same(load(table(lay(tmp_path, images) / file, header, row), target), expected)


@pytest.mark.parametrize('name', TREES)
def test_a_tree_reads_as_class_folders_do_and_counts_the_rest(name, target, expected, tmp_path):
    images, others = TREES[name]
    data = load(lay(lay(tmp_path, images), others, OTHER, ROWS if others else []), target)
    assert_same(data, expected)
    assert bool(re.search('Left out 12 images|passed over 12 masks', ''.join(data.notes))) == bool(others)


@pytest.mark.parametrize('name', DOCUMENTS)
def test_json_reads_as_class_folders_do(name, target, expected, tmp_path):
    assert_same(load(write(lay(tmp_path, '{n}.png') / 'a.json', json.dumps(DOCUMENTS[name])), target), expected)


@pytest.mark.parametrize('name', LEGENDS)
def test_a_legend_names_the_numbers_of_the_source_and_so_of_the_target(name, expected, tmp_path):
    write(tmp_path / 'a' / name, LEGENDS[name])
    source, target = (
        table(lay(tmp_path / home, 'train/{n}.png', domain) / 'meta/train.txt', [], '{n}.png {number}')
        for home, domain in [('a', SOURCE), ('b', TARGET)]
    )
    assert_same(load(source, target), expected)


FORMS = []


def form(function):
    FORMS.append(function)
    return function


@form
def hugging_face(home):
    row = '{{"file_name": "shard{odd}/{n}.png", "label": "{c}"}}'
    return table(lay(home, 'train/shard{odd}/{n}.png') / 'train/metadata.jsonl', [], row).parents[1]


@form
def metadata_about_something_else(home):
    table(home / 'metadata.csv', ['file_name,photographer'], '{c}/{n}.png,P{odd}')
    return clean(home)


@form
def mmpretrain_with_a_flat_val(home):
    for split, path, rows in [('train', '{c}/{n}.png', ROWS[1::2]), ('val', '{n}.png', ROWS[::2])]:
        lay(home / split, path, rows=rows)
        table(home / f'meta/{split}.txt', [], path + ' {number}', rows)
    return home


@form
def a_competition_whose_test_repeats_the_ids(home):
    table(home / 'train.csv', ['id,label'], '{n},{c}')
    table(home / 'test.csv', ['id,camera'], '{n},c{odd}')
    return lay(lay(home, 'images_part_{odd}/{n}.png'), 'test/{n}.png', OTHER)


@form
def two_annotators(home):
    return table(lay(home, '{n}.png') / 'export.csv', ['annotator,choice,image'], '1,{c},{n}.png', ROWS + ROWS[:2])


@form
def label_studio_json(home):
    def marked(label, **more):
        return {'result': [{'type': 'choices', 'value': {'choices': [label]}}], **more}

    lay(home, lambda n, c: f'images/p{n}.png')
    tasks = [
        {
            'id': n,
            'data': {'image': f'/data/upload/3/9c1e44a{n:x}-p{n}.png'},
            'annotations': [marked('horse', was_cancelled=True), marked(c)],
            'predictions': [marked('horse')],
        }
        for n, c in ROWS
    ]
    (home / 'export.json').write_text(json.dumps(tasks))
    return home / 'export.json'


@form
def cvat_xml(home):
    lay(home, lambda n, c: f'images/{n}.png')
    images = ''.join(f'<image id="{n}" name="{n}.png"><tag label="{c}"/></image>' for n, c in ROWS)
    (home / 'annotations.xml').write_text(f'<?xml version="1.0" encoding="utf-8"?><annotations>{images}</annotations>')
    return home


@form
def mask_column_first(home):
    lay(lay(home, lambda n, c: f'masks/{n}.png', OTHER), lambda n, c: f'images/{n}.png')
    return table(home / 'table.csv', ['mask,image,label'], lambda n, c: f'masks/{n}.png,images/{n}.png,{c}')


@form
def corrected_numbers(home):
    """Image 0 lies in the wrong folder, and the list puts it right."""
    lay(home, lambda n, c: f'{c if n else "house"}/{n}.png')
    return table(home / 'list.txt', [], lambda n, c: f'{c if n else "house"}/{n}.png {CLASSES.index(c)}')


def archived(home, kind):
    archive = shutil.make_archive(str(home.with_name('photos')), kind, home)
    shutil.rmtree(home)
    return archive


@form
def zipped(home):
    return archived(clean(home), 'zip')


@form
def tarred_beside_its_table(home):
    archived(lay(home / 'train', '{n}.png'), 'gztar')
    return table(home / 'labels.csv', ['id,label'], '{n},{c}')


class Frame(dict):
    """What is read of a DataFrame of pandas or Polars."""

    @property
    def columns(self):
        return list(self)


@form
def data_frame(home):
    lay(home, lambda n, c: f'{n}.png')
    return Frame(width=[8] * 12, file=[home / f'{n}.png' for n, _ in ROWS], label=[c for _, c in ROWS])


@form
def pairs(home):
    lay(home, lambda n, c: f'{n}.png')
    return [(home / f'{n}.png', c) for n, c in ROWS]


@form
def columns(home):
    return dict(data_frame(home))


@form
def paths(home):
    return sorted(clean(home).rglob('*.png'))


@form
def two_sources(home):
    return [
        lay(home / name, lambda n, c: f'{c}/{n}.png', rows=rows) for name, rows in [('a', ROWS[:6]), ('b', ROWS[6:])]
    ]


@pytest.mark.parametrize('make', FORMS, ids=lambda make: make.__name__)
def test_every_other_form_reads_as_class_folders_do(make, target, expected, tmp_path):
    assert_same(load(make(tmp_path / 'data'), target), expected)


def test_images_are_named_inside_their_archive_and_found_there_again(source, expected, tmp_path):
    archive = archived(clean(tmp_path / 'data', TARGET), 'zip')
    assert set(load(source, archive).target.images.paths) == {f'{archive}/{c}/{n}.png' for n, c in ROWS}
    assert_same(load(source, table(tmp_path / 'list.csv', ['path,label'], 'photos.zip/{c}/{n}.png,{c}')), expected)


@pytest.mark.parametrize(('header', 'labelled'), [('path,label,note', True), ('path,label,confidence', False)])
def test_a_table_in_the_target_labels_it_unless_it_holds_predictions(header, labelled, source, tmp_path):
    table(lay(tmp_path, '{n}.png', TARGET) / 'out.csv', [header], '{n}.png,{c},0.9')
    assert (load(source, tmp_path).target.labels != NO_LABEL).tolist() == [labelled] * 12


def test_a_missing_file_is_not_replaced_by_its_namesake(target, tmp_path):
    listed = table(lay(tmp_path, '{c}/{nth}.png', rows=ROWS[1:]) / 'list.csv', ['file,label'], '{nth}.png,{c}')
    with pytest.raises(GradaError, match=r'0.png \(missing\)'):
        load(listed, target)


def test_mask_is_a_class_where_no_images_folder_lies_beside_it(target, tmp_path):
    source = lay(tmp_path, lambda n, c: f'{"no_" * (n % 2)}mask/{n}.png')
    assert load(source, target, ignore_target_labels=True).classes == ['mask', 'no_mask']


def test_a_repeated_source_flag_keeps_both(target, expected, tmp_path):
    first, second = map(str, two_sources(tmp_path))
    given = build_parser().parse_args(['train', 'config.py', '--source', first, '--source', second])
    task = load_settings('configs/grada/folders_r18.py', source=given.source, target=target)['task']
    assert_same(load_task(task, 8, 0), expected)


def test_a_split_column_is_no_label(source, tmp_path):
    lay(tmp_path, lambda n, c: f'{n}.png', TARGET)
    listed = table(tmp_path / 'list.csv', ['path,split'], lambda n, c: f'{n}.png,{"train" if n % 2 else "test"}')
    assert load(source, listed).target.labels.tolist() == [NO_LABEL] * 12


@pytest.mark.parametrize('names', [['007', '07', '7'], ['A', 'a', 'b']])
def test_source_classes_that_look_alike_stay_apart(names, expected, tmp_path):
    source, target = (
        table(lay(tmp_path / f'd{domain}', lambda n, c: f'{n}.png', domain) / 'list.csv', ['path,label'], row)
        for domain in (SOURCE, TARGET)
        for row in [lambda n, c: f'{n}.png,{names[n // 4]}']
    )
    data = load(source, target)
    assert data.classes == names and data.training.digests() == expected.training.digests()
    assert np.array_equal(data.target.labels, expected.target.labels)


def test_foreign_paths_never_collapse_onto_one_file(target, tmp_path):
    lay(tmp_path, lambda n, c: f'{n}.png', rows=ROWS[:4])
    listed = table(tmp_path / 'list.csv', ['path,label'], lambda n, c: f'/elsewhere/{c}/{n % 4}.png,{c}')
    with pytest.raises(GradaError, match='both lead to'):
        load(listed, target)


def test_a_target_list_never_reads_the_sources_files(expected, tmp_path):
    source = clean(tmp_path / 'photos')
    listed = table(tmp_path / 'lists' / 'target.txt', [], lambda n, c: f'{c}/{n}.png {c}')
    with pytest.raises(GradaError, match="source's own images"):
        load(source, listed, root=source)
    clean(tmp_path / 'camera', TARGET)
    assert_same(load(source, listed, root=tmp_path), expected)


def test_two_readings_are_shown_and_can_be_chosen(expected, tmp_path):
    source = lay(tmp_path / 'source', lambda n, c: f'{"red" if n % 2 else "blue"}/{c}/{n}.png')
    flat = lay(tmp_path / 'flat', lambda n, c: f'{n}.png', TARGET)
    with pytest.raises(GradaError, match=r'class_level=1 .*blue, red\n.*class_level=2 .*dog, guitar'):
        load(source, flat)
    assert load(source, flat, class_level=1).classes == ['blue', 'red']
    assert load(source, flat, class_level=2).training.digests() == expected.training.digests()


def test_latin_1_names_match_their_class(tmp_path):
    source = lay(tmp_path / 'source', lambda n, c: os.fsdecode(b'caf\xe9 %d/\xe9%d.png' % (n // 4, n)))
    data = load(source, shutil.copytree(source, tmp_path / 'target'))
    assert data.classes == [f'caf%E9 {n}' for n in range(3)] and np.array_equal(data.source.labels, data.target.labels)


@st.composite
def layouts(draw):
    """A function that writes the source in some ordinary way, and returns what a user would give."""

    choices = []

    def pick(*options):
        choices.append(draw(st.sampled_from(options)))
        return choices[-1]

    names = pick(CLASSES, ['Golden retriever', 'café', '猫'], ['0', '1', '2'], ['defect', 'good', 'test tube'])
    wrapper = pick('', 'images/', 'My data/v2/')
    groups = pick([''], ['train/', 'val/'], ['Training/', 'Testing/', 'Validation/'], ['lab/', 'field/'], ['x/', 'y/'])
    stem = pick('{}', 'IMG_{:04d}', 'scan {} (copy)', '#{}', 'a.b-{}')
    suffix, kind = pick('.png', '.PNG'), pick('folders', 'csv', 'txt', 'jsonl', 'one-hot')
    in_class_folders = kind == 'folders' or pick(True, False)
    start = pick('relative', 'absolute', 'foreign', 'name', *(['id'] if kind in ('csv', 'one-hot') else []))
    titles, delimiter = pick(('path', 'label'), ('image_id', 'class'), ('Filename', 'species')), pick(',', ';', '\t')
    order, encoding = draw(st.permutations(range(12))), pick('utf-8', 'utf-8-sig')
    archive, clutter, step = pick(None, None, 'zip', 'tar'), pick(False, True), pick(1, -1)

    def name_of(n, _):
        return wrapper + groups[n % len(groups)] + f'{names[n // 4]}/' * in_class_folders + stem.format(n) + suffix

    def make(home):
        note(repr(choices))
        lay(home, name_of)
        truth = {digest_file(home / name_of(n, c)): names[n // 4] for n, c in ROWS}
        if clutter:
            (home / '.DS_Store').write_bytes(b'\0')
            (home / 'README.txt').write_text('Photos for the project.\n')
        listed = '' if kind == 'folders' else f'labels.{kind.replace("one-hot", "csv")}'
        if listed:
            write_table(home, home / listed)
        return os.path.join(archived(home, archive) if archive else home, listed), truth

    def cell(home, n):
        path, name = name_of(n, None), stem.format(n)
        ways = {'relative': path, 'absolute': str(home / path), 'foreign': 'C:\\Users\\me\\' + path.replace('/', '\\')}
        return (ways | {'name': name + suffix, 'id': name})[start]

    def write_table(home, path):
        rows = [(cell(home, n), names[n // 4]) for n in order]
        with open(path, 'w', encoding=encoding, newline='') as file:
            if kind == 'txt':
                file.writelines(f'{image} {label}\n' for image, label in rows)
            elif kind == 'jsonl':
                file.writelines(json.dumps(dict(zip(titles, row, strict=True))) + '\n' for row in rows)
            else:
                hot = [(titles[0], *names), *((image, *(int(k == label) for k in names)) for image, label in rows)]
                cells = hot if kind == 'one-hot' else [titles, *rows]
                csv.writer(file, delimiter=delimiter).writerows(row[::step] for row in cells)

    return make, groups[0] in ('x/', 'lab/')


@settings(max_examples=40, phases=[Phase.generate])
@given(layouts())
def test_any_ordinary_layout_gives_the_same_set_or_says_how_to_choose(tmp_path_factory, target, layout):
    make, has_domains = layout
    source, truth = make(tmp_path_factory.mktemp('layout') / 'data')
    try:
        data = load(source, target, ignore_target_labels=True)
    except GradaError as error:
        assert has_domains and 'two ways' in str(error) and 'task.class_level' in str(error)
        return
    read = zip(data.source.images.digests.astype(str), data.source.labels, strict=True)
    assert sorted((digest, data.classes[label]) for digest, label in read) == sorted(truth.items())
