"""Lists and CSV files, however they were saved."""

import csv
import io
import os
import subprocess
import sys

import pytest
from helpers import ROOT, read_csv
from hypothesis import given
from hypothesis import strategies as st

from grada_mm.artifacts.files import write_csv
from grada_mm.datasets.readers import tables
from grada_mm.datasets.readers.text import read_list
from grada_mm.errors import GradaError

PATHS = ['Real World/café/1 a.jpg', 'Real World/dog/2.PNG']


def read(folder, content, name='list.txt'):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_list(folder / name)


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
@pytest.mark.parametrize(
    'template',
    [
        '{0} 0\n{1} 1\n',
        '{0} 0\r\n{1} 1',
        '{0} 0\r{1} 1\r',
        '\n{0}\t0\n\n \n{1}\t1\t\n\n',
        '{0}\t0\n  {1}   1  \n',
        '# made by a script\n"{0}" 0\n"{1}" 1\n',
        'path label\n{0} 0\n{1} 1\n',
        'path,label\r\n{0},0\r\n,\r\n{1},1\r\n',
        'sep=;\nMy images;;\n\nPath;Label;\n{0};0,0;\n{1};1,0;\n',
        '"path","label"\n"{0}","0"\n"{1}","1"\n',
        ',label,width,file\n0,0.0,640,{0}\n1,1.0,480,{1}\n',
        '{0}, 0\n{1}, 1\n',
    ],
)
def test_every_dialect_gives_the_clean_result(template, encoding, tmp_path):
    listing = read(tmp_path, template.format(*PATHS).encode(encoding))
    assert (listing.paths, listing.labels, listing.numbered) == (PATHS, ['0', '1'], True)


def test_names_backslashes_and_missing_labels(tmp_path):
    listing = read(tmp_path, 'label,path\nalarm clock,a\\1.jpg\n,a\\2.jpg\n', 'list.csv')
    assert (listing.paths, listing.labels) == (['a/1.jpg', 'a/2.jpg'], ['alarm clock', ''])
    assert read(tmp_path, 'my 1.jpg\nmy 2.jpg -1\n').labels == ['', '']


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        ('café.jpg 0'.encode('cp1252'), 'not UTF-8'),
        ('', 'names no image'),
        ('a.jpg 0\nnotes.doc 1\n', 'line 2'),
        ('a.jpg,dog,big\n', 'several columns'),
        ('path,a,b,c\n1.jpg,l,0,0\n2.jpg,0,1,0\n3.jpg,0,0,1\n', "line 2: 'l' under 'a' is not 0 or 1"),
        ("path,label\na.jpg,\"['x', 'y']\"\n", 'has one class'),
        pytest.param('a.jpg' + ',0' * 20_000, '20,000 columns', id='wide'),
        pytest.param('a.jpg 0\n' * 2_000_001, '2,000,000 lines', id='long'),
        ('path,label\na.jpg,dog,big\n', 'more cells than its header'),
    ],
)
def test_an_ambiguous_list_names_the_cause(content, message, tmp_path):
    with pytest.raises(GradaError, match=message):
        read(tmp_path, content)


def test_a_locale_without_utf_8_still_finds_and_names_every_file(tmp_path):
    (tmp_path / '猫.jpg').touch()
    (tmp_path / 'list.csv').write_text('path,label\n猫.jpg,猫\n', encoding='utf-8')
    script = (
        'from grada_mm.artifacts.files import write_csv; from grada_mm.datasets.readers import Hints, read_images;'
        'found = read_images("list.csv", Hints("source")); open(found.paths[0]);'
        'write_csv("out.csv", ["path", "label"], zip(found.paths, found.labels))'
    )
    locale = {'LC_ALL': 'C', 'PYTHONUTF8': '0', 'PYTHONCOERCECLOCALE': '0', 'PYTHONPATH': str(ROOT)}
    subprocess.run([sys.executable, '-c', script], cwd=tmp_path, env=os.environ | locale, check=True)
    assert read_csv(tmp_path / 'out.csv') == [{'path': str(tmp_path / '猫.jpg'), 'label': '猫'}]


def test_an_oversized_list_is_refused_unread(tmp_path):
    with open(tmp_path / 'list.txt', 'wb') as file:
        file.truncate(tables.MAX_LIST_BYTES + 1)
    with pytest.raises(GradaError, match='128 MiB'):
        read_list(tmp_path / 'list.txt')


WORD = st.text('ab1 ,;"\'=+-@<猫', min_size=1, max_size=6).filter(lambda text: text == text.strip())
ROWS = st.lists(st.tuples(WORD.map('{}.jpg'.format), WORD.map('{}x'.format)), min_size=1, max_size=5)


@given(ROWS)
def test_our_own_csv_files_read_back_and_hold_no_formula(tmp_path_factory, rows):
    file = tmp_path_factory.mktemp('csv') / 'out.csv'
    write_csv(file, ('path', 'label'), rows)
    listing = read_list(file)
    assert list(zip(listing.paths, listing.labels, strict=True)) == rows
    assert not any(cell.startswith(tuple('=+-@')) for row in read_csv(file) for cell in row.values())


@given(ROWS, st.sampled_from(',;\t'), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_a_csv_writer_writes_is_read(tmp_path_factory, rows, delimiter, quoting):
    rows = [(f'd/{path}', f'c{label}') for path, label in rows]
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows([('path', 'label'), *rows])
    listing = read(tmp_path_factory.mktemp('csv'), text.getvalue(), 'list.csv')
    assert list(zip(listing.paths, listing.labels, strict=True)) == rows
