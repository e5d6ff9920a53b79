"""The labelling page, and the way back from its CSV to labels."""

import csv
import io
import os
from urllib.parse import quote

import pytest
from browser import label_in_browser, needs_browser, offline_page, press_label, save
from helpers import make_image, read_csv
from PIL import Image

from grada_mm.artifacts.files import write_csv
from grada_mm.artifacts.outputs import DERIVED_FILES, REVIEW_FILES, OutputFolder, check_file
from grada_mm.datasets.classes import NONE_OF_THESE, with_names
from grada_mm.datasets.images import preview
from grada_mm.datasets.readers import Hints, read_images
from grada_mm.errors import GradaError
from grada_mm.visualization.fonts import FAMILY, font_face
from grada_mm.visualization.review_page import COLUMNS, ReviewItem, render_review, review_rows

CLASSES = ['</script><b>x', '=1+1', 'a,"b"', '猫', 'two\nlines', "'@x", '{{ 7 }}', 'cr\rlf']
STEMS = ['new\nline', 'a.png;b', '"><img src=x>', '=1+1', '猫, 狗', 'back\\slash', os.fsdecode(b'caf\xe9'), '50%20?d=']


def items_in(folder, stems, suggestions):
    paths = [str(make_image(folder / f'{stem}.png', seed=seed)) for seed, stem in enumerate(stems)]
    return [ReviewItem(path, name, 'like 1.png, unsure') for path, name in zip(paths, suggestions, strict=True)]


def page_of(file, items, classes):
    file.write_bytes(render_review(items, dict.fromkeys(classes, [items[0].path, 'gone.png']), None))
    return file


def filled(file, items, labels):
    write_csv(file, COLUMNS, [(row[0], label, *row[2:]) for row, label in zip(review_rows(items), labels, strict=True)])
    return file


def read_back(file, classes):
    listing = with_names(read_images(str(file), Hints('target', classes=classes)), None, classes)
    return list(zip(listing.paths, listing.labels, strict=True))


@pytest.fixture(scope='module')
def page():
    with offline_page() as page:
        yield page


@needs_browser
def test_labels_given_by_keyboard_survive_a_reload_and_read_back(page, tmp_path):
    items = items_in(tmp_path, [*STEMS, 'stranger', 'skipped'], [*CLASSES[::-1], *CLASSES[:2]])
    labels = [*CLASSES, NONE_OF_THESE, '']
    saved = label_in_browser(page_of(tmp_path / 'review.html', items, CLASSES), labels, tmp_path / 'saved.csv', page)
    assert saved.read_bytes() == filled(tmp_path / 'expected.csv', items, labels).read_bytes()
    assert read_back(saved, CLASSES) == [(item.path, label) for item, label in zip(items, labels, strict=True)]


@needs_browser
def test_many_classes_undo_a_missing_image_and_a_phone(page, tmp_path):
    classes = [*CLASSES, *(f'Species_{number}' for number in range(492))]
    items = items_in(tmp_path, STEMS[2:5], classes[:3])
    items.append(ReviewItem(str(tmp_path / 'gone.png'), 'Species_400', 'random', ('Species_300',)))
    html = page_of(tmp_path / 'review.html', items, classes)
    page.set_viewport_size({'width': 360, 'height': 640})
    page.goto(html.as_uri())
    assert page.locator('b, img[src=x]').count() == 0 and page.text_content('.highlighted bdi') == classes[0]
    assert page.evaluate('document.documentElement.scrollWidth <= innerWidth')
    assert page.locator('#picture').bounding_box()['height'] > 150
    page.keyboard.type('spec 471\n')
    press_label(page, NONE_OF_THESE)
    page.reload()
    page.keyboard.press('Control+z')
    assert page.inner_text('#name') == '=1+1.png'
    page.click('#skip')
    page.keyboard.press('Enter')
    assert page.is_visible('#unreadable')
    page.keyboard.press('2')
    assert page.inner_text('#outcome') == '3 labelled, 1 skipped'
    labels = [row['label'] for row in read_csv(save(page, tmp_path / 'saved.csv'))]
    assert labels == ['Species_471', '', classes[2], 'Species_300']

    page_of(html, items, classes[:10])  # another run's page, in the same place
    page.reload()
    assert page.inner_text('#count') == '0 of 4 labelled'


@needs_browser
def test_chinese_in_an_embedded_figure_is_drawn_and_not_boxes(page):
    def drawn(character):
        text = f'<text y="20" style="font-family: sans-serif, {FAMILY}">{character}</text>'
        svg = f'<svg xmlns="http://www.w3.org/2000/svg"><style>{font_face("猫狗")}</style>{text}</svg>'
        page.set_content(f'<img src="data:image/svg+xml,{quote(svg)}">')
        return page.screenshot()

    page.goto('about:blank')
    assert drawn('猫') != drawn('狗')


def test_an_image_keeps_its_proportions_and_is_not_enlarged(tmp_path):
    Image.new('RGB', (300, 100)).save(tmp_path / 'wide.png')
    assert [preview(str(tmp_path / 'wide.png'), side).size for side in (150, 600)] == [(150, 50), (300, 100)]


@pytest.mark.parametrize('labels', [['', '', ''], ['1', '', ''], ['1', '0', NONE_OF_THESE], ['2.0', '-1', '0']])
@pytest.mark.parametrize(('delimiter', 'encoding'), [(',', 'utf-8-sig'), (';', 'utf-8-sig'), ('\t', 'utf-16')])
def test_a_spreadsheets_save_gives_the_labels_and_never_the_folder_or_suggestion(labels, delimiter, encoding, tmp_path):
    items = items_in(tmp_path, ['0/é', '1/b', '0/c'], ['0', '1', '0'])
    rows = [list(row.values()) for row in read_csv(filled(tmp_path / 'to_label.csv', items, labels))]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([COLUMNS, *rows, [''] * 4])
    (tmp_path / 'to_label.csv').write_bytes(text.getvalue().encode(encoding))
    expected = [(item.path, label) for item, label in zip(items, labels, strict=True)]
    assert read_back(tmp_path / 'to_label.csv', ['-1', '0', '1', '2.0']) == expected


def test_a_filled_table_is_never_replaced_or_removed(tmp_path):
    folder, table = OutputFolder(tmp_path), tmp_path / 'to_label.csv'
    with folder.writing(table):
        write_csv(table, COLUMNS, [])
    folder.check(REVIEW_FILES)
    table.write_text('my labels')
    folder.remove([*DERIVED_FILES, *REVIEW_FILES])
    for action in (lambda: folder.check(REVIEW_FILES), lambda: check_file(table)):
        with pytest.raises(GradaError, match='overwrit'):
            action()
    assert table.read_text() == 'my labels'
