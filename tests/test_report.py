import os
import shutil
from xml.etree import ElementTree

import pytest
from helpers import make_domain, tiny_train

import grada_mm

NAMES = ['<b>x', '=1+1', 'a,"b"', '猫', '$\\x$', '_y']
BROWSER = next(filter(None, map(shutil.which, ('chromium', 'chromium-browser', 'google-chrome'))), None)


def figures(page):
    return {file.stem for file in (page.parent / 'figures').glob('*.png')}


def test_every_figure_of_the_paper(run, data, tmp_path):
    baseline = tiny_train('source_only', tmp_path / 'baseline', data)
    others = [
        tiny_train(
            'source_only', tmp_path / name, data | {'target': shutil.copytree(data['target'], tmp_path / f'{name}s')}
        )
        for name in ('second', 'third')
    ]
    page = grada_mm.report([run.path, baseline.path], tmp_path / 'out')
    names = 'curves shares pseudo_labels confusion_student confusion_teacher similarity tsne grad_cam landscape'
    assert {f'run1_{name}' for name in names.split()} <= figures(page)
    assert 'source-only student' in (page.parent / 'figures' / 'run1_grad_cam.svg').read_text()
    assert 'radar' in figures(grada_mm.report([baseline.path, *(other.path for other in others)], quick=True))


def test_a_run_whose_images_are_gone_still_reports(data, tmp_path):
    run = tiny_train('mcc', tmp_path / 'run', data | {'target': shutil.copytree(data['target'], tmp_path / 'target')})
    shutil.rmtree(tmp_path / 'target')
    page = grada_mm.report(run.path)
    assert 'no gallery' in page.read_text() and 'confusion_student' in figures(page)


@pytest.mark.skipif(not BROWSER and not os.environ.get('CI'), reason='no Chromium on the PATH')
@pytest.mark.parametrize('labelled', [True, False])
def test_in_a_browser_offline_with_awkward_names(labelled, tmp_path):
    from playwright.sync_api import sync_playwright

    names = NAMES + [f'class {number}' for number in range(120 * labelled)]
    data = {
        end: make_domain(tmp_path / end, dict.fromkeys(names, 2), seed) for seed, end in enumerate(('source', 'target'))
    }
    for file in data['target'].rglob('0.png'):
        file.rename(file.with_name('"><img src=x>.png'))
    run = tiny_train('grada_plus', tmp_path / '<i>run', data, {'task.ignore_target_labels': not labelled})
    file = grada_mm.report(run.path, research=False)
    texts = {element.text for element in ElementTree.parse(run.path / 'figures' / 'shares.svg').iter()}
    assert set(names) <= texts and ('confusion_student' in figures(file)) == labelled

    with sync_playwright() as playwright:
        flags = ['--disable-background-networking', '--disable-component-update']
        page = playwright.chromium.launch(executable_path=BROWSER, args=flags).new_context(offline=True).new_page()
        requested = []
        page.on('request', lambda request: requested.append(request.url))
        page.goto(file.as_uri())
        assert [url for url in requested if not url.startswith('data:')] == [file.as_uri()]
        assert page.evaluate('[...document.images].every(image => image.naturalWidth > 0)')
        assert page.evaluate('document.documentElement.scrollWidth <= innerWidth')
        assert page.locator('b, i, script').count() == 0 and '<i>run' in page.inner_text('#summary')
        shown = set(page.locator('.gallery tr > th:first-child').all_inner_texts()) - {'Class'}
        assert shown and shown <= set(names) and page.locator("img[alt='\"><img src=x>.png']").count()
        assert ('accuracy is unknown' in page.inner_text('body')) != labelled
        assert page.locator('img[alt="Predicted classes"]').bounding_box()['height'] > 12 * len(names)
