"""Driving review.html in a real browser, as a user at the keyboard does."""

import os
import shutil
from contextlib import contextmanager, nullcontext

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ('chromium', 'chromium-browser', 'google-chrome'))), None)
needs_browser = pytest.mark.skipif(not CHROMIUM and not os.environ.get('CI'), reason='no Chromium on the PATH')


@contextmanager
def offline_page():
    """A tab without a network. An error in a page's script fails the test."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ['--disable-background-networking', '--disable-component-update']
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_context(offline=True).new_page()
        errors = []
        page.on('pageerror', lambda error: errors.append(error))
        yield page
        assert not errors


def press_label(page, label):
    """Label the image on show with a class's name or '(none)'. An empty label skips it."""
    if label in ('', '(none)'):
        page.keyboard.press('-' if label else 'ArrowRight')
        return
    names, keys = (page.locator(f'.card {part}').all_text_contents() for part in ('bdi', 'kbd'))
    if key := dict(zip(names, keys, strict=True)).get(label):
        page.keyboard.press(key)
        return
    page.keyboard.press('/')
    page.keyboard.type(label)
    page.keyboard.press('Enter')


def save(page, file):
    with page.expect_download() as download:
        page.keyboard.press('Control+s')
    assert download.value.suggested_filename == 'to_label.csv'
    download.value.save_as(file)
    return file


def label_in_browser(html, labels, file, page=None):
    """Give the page's first images these labels by keyboard, with a reload half way, and save the CSV as `file`."""
    with nullcontext(page) if page else offline_page() as page:
        page.goto(html.as_uri())
        for number, label in enumerate(labels):
            if number == len(labels) // 2:
                page.reload()
            press_label(page, label)
        return save(page, file)
