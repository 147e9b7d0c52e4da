"""The pages of `mucg audit` and `mucg suggest`, opened as local files in an offline Chromium."""

import base64
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support import TINY_OPTIONS, read_csv, run_cli, run_training

from mucg_plugin.datasets.custom import CustomVIReID

CHROMIUM = shutil.which('chromium') or shutil.which('google-chrome')
pytestmark = pytest.mark.skipif(not CHROMIUM, reason='needs Chromium')


@pytest.fixture(scope='module')
def page_directory(markup_run, tmp_path_factory):
    """Has audit.html, labels.csv and answers.html, of a run with one annotated image."""
    directory, (_, root) = tmp_path_factory.mktemp('pages'), markup_run
    (path := directory / 'given.csv').write_text(
        'path,modality,split,identity\nfigures/002_infrared_0.png,infrared,train,002\n'
    )
    checkpoint = run_training(root, directory / 'run', f'infrared_labels={path}') / 'epoch_2.pth'
    options = '--data-root', root, '--cfg-options', *TINY_OPTIONS, f'infrared_labels={path}'
    for command, name, *flags in (
        ('audit', 'audit.html', '--count', 4),
        ('export-labels', 'labels.csv'),
        ('suggest', 'answers.csv', '--share', 0.3),
    ):
        run_cli(command, 'mucg_custom', checkpoint, '--out', directory / name, *flags, *options)
    return directory


@pytest.fixture(scope='module')
def browser():
    with sync_playwright() as playwright:
        arguments = ['--disable-gpu', '--disable-quic', '--host-resolver-rules=MAP * ~NOTFOUND']
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)


@pytest.fixture
def open_page(browser, page_directory):
    """A function that opens a page in a new tab. A script error or a request fails the test."""
    problems = []

    def open_tab(name, init_script=''):
        page = context.new_page()
        page.add_init_script(init_script)
        page.on('pageerror', lambda error: problems.append(error))
        page.on('request', lambda request: request.url == url or problems.append(request.url))
        url = (page_directory / name).as_uri()
        page.goto(url)
        return page

    with browser.new_context(offline=True) as context:
        yield open_tab
    assert not problems


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def download_csv(page, directory, key='Control+s'):
    with page.expect_download() as download:
        page.keyboard.press(key)
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path


def find_displayed_records(page, selector, root):
    """Return the training record whose file is most similar to each image under `selector`."""

    def read_pixels(file):
        return np.asarray(Image.open(file).convert('RGB').resize((16, 32)), float)

    records = CustomVIReID(root).index.train
    pixels = np.stack([read_pixels(root / record.path) for record in records])
    urls = page.locator(f'{selector} img').evaluate_all('images => images.map(image => image.src)')
    images = [read_pixels(io.BytesIO(base64.b64decode(url.partition(',')[2]))) for url in urls]
    return [records[np.square(pixels - image).sum((1, 2, 3)).argmin()] for image in images]


def test_audit_page_and_command_give_the_same_interval(open_page, tmp_path):
    page = open_page('audit.html')
    press_keys(page, 'r r u r ArrowLeft ArrowLeft w')
    expect(page.locator('#result')).to_contain_text('6.8% to 99.4%')  # 2 and 3 of 4
    path = download_csv(page, tmp_path, 'Enter')
    assert [row['mark'] for row in read_csv(path)] == ['right', 'wrong', 'unsure', 'right']
    assert '6.8% to 99.4%' in run_cli('audit', path)


def test_audit_shows_each_image_beside_its_exported_label(
    open_page, page_directory, markup_run, tmp_path
):
    labels = {row['path']: row['identity'] for row in read_csv(page_directory / 'labels.csv')}
    page = open_page('audit.html')
    for row in read_csv(download_csv(page, tmp_path)):
        query, *references = find_displayed_records(page, '#item', markup_run[1])
        assert (query.path, labels[query.path]) == (row['path'], row['pseudo_label'])
        expected = [(False, row['pseudo_label'].removeprefix("'"))] * 3
        assert [(record.is_infrared, record.identity) for record in references] == expected
        page.keyboard.press('ArrowRight')


def test_marks_survive_a_reload(open_page, tmp_path):
    page = open_page('audit.html')
    press_keys(page, 'w r')
    page.reload()
    press_keys(page, 'u')
    marks = [row['mark'] for row in read_csv(download_csv(page, tmp_path))]
    assert marks == ['wrong', 'right', 'unsure', '']


def test_cleared_marks_are_removed_from_other_tabs(open_page):
    first, second = open_page('audit.html'), open_page('audit.html')
    first.get_by_role('button', name='Wrong').click()
    expect(second.locator('#status')).to_have_text('1 of 4 marked')
    second.on('dialog', lambda dialog: dialog.accept())
    second.get_by_role('button', name='Clear marks').click()
    expect(first.locator('#status')).to_have_text('0 of 4 marked')


def test_key_repeat_and_browser_shortcuts_set_no_mark(open_page):
    page = open_page('audit.html')
    press_keys(page, 'Alt+u')
    for _ in range(3):
        page.keyboard.down('r')
    expect(page.locator('#status')).to_have_text('1 of 4 marked')


def test_storage_failure_shows_a_warning_and_keeps_the_mark(open_page, tmp_path):
    page = open_page('audit.html', 'Storage.prototype.setItem = () => { throw new Error(); }')
    press_keys(page, 'w')
    expect(page.get_by_role('alert')).to_contain_text('does not store the marks')
    assert read_csv(download_csv(page, tmp_path))[0]['mark'] == 'wrong'


def test_suggestion_answers_load_as_infrared_labels(
    open_page, page_directory, markup_run, markup_identity, tmp_path
):
    page = open_page('answers.html')
    references = find_displayed_records(page, '[data-key="2"]', markup_run[1])
    press_keys(page, '2 s u')
    page.get_by_role('button', name=markup_identity).click()
    page.reload()
    press_keys(page, 'o 0 0 4 Enter')
    dataset = CustomVIReID(markup_run[1], infrared_labels=download_csv(page, tmp_path))
    identities = {record.path: record.identity for record in dataset.infrared_records}
    actual = [identities[row['path']] for row in read_csv(page_directory / 'answers.csv')]
    assert actual == [references[0].identity, 'stranger', '', markup_identity, '004', '002']
    assert not dataset.index.errors


def test_unknown_typed_identity_sets_no_mark(open_page):
    page = open_page('answers.html')
    press_keys(page, 'o 4 Enter')
    assert 'not a visible' in page.locator('input').evaluate('input => input.validationMessage')
    expect(page.locator('#status')).to_have_text('0 of 5 marked')


def test_markup_identity_stays_text_on_the_page_and_in_the_csv(
    open_page, markup_identity, tmp_path
):
    page = open_page('answers.html')
    page.get_by_text(markup_identity).click()
    assert page.locator('script').count() == 1
    assert read_csv(download_csv(page, tmp_path))[0]['identity'] == f"'{markup_identity}"
