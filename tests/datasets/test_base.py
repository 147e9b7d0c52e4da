import builtins
import collections
import hashlib
import io
import json
import os
import zipfile

import pytest
from support import assert_cli_error, read_log, read_run_results, run_training

from mucg_plugin import MUCGError
from mucg_plugin.datasets import LLCM, SYSUMM01, CustomVIReID, RegDB


@pytest.mark.parametrize(
    ('name', 'query_modalities'),
    [
        ('sysu', dict.fromkeys(['all', 'indoor', 'official-all-multi'], 'infrared')),
        ('regdb', {'ir2vis': 'infrared', 'vis2ir': 'visible'}),
        ('llcm', {'ir2vis': 'infrared', 'vis2ir': 'visible', 'transposed-vis2ir': 'infrared'}),
    ],
)
def test_public_datasets_train_and_report_their_protocols(
    make_dataset, tmp_path, name, query_modalities
):
    run = run_training(make_dataset(name), tmp_path / 'run', config=f'mucg_{name}')
    results = read_run_results(run)
    assert results['headline'] == next(iter(query_modalities))
    for protocol, modality in query_modalities.items():
        details = results['protocols'][protocol]
        assert details['query']['modality'] == modality != details['gallery']['modality']
        assert details['trials'] == (1 if name == 'regdb' else 10)
        assert bool(details['std']) == (name != 'regdb')
    assert 'are published' in read_log(run)


def test_missing_root_error_names_the_download_source(tmp_path):
    with assert_cli_error('github.com/wuancong/SYSU-MM01.*cam1'):
        run_training(tmp_path / 'missing', tmp_path / 'run', config='mucg_sysu')


@pytest.mark.parametrize('limit', ['MAX_IMAGES', 'MAX_IDENTITIES', 'MAX_LABELING_CELLS'])
def test_exceeded_size_limit_is_an_error(dataset_root, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(f'mucg_plugin.datasets.base.{limit}', 4)
    with assert_cli_error('Too many .* the limit is 4'):
        run_training(dataset_root, tmp_path)


@pytest.mark.parametrize('is_initialized', [False, True])
def test_content_digests_are_sha256_prefixes(dataset_root, is_initialized):
    dataset = CustomVIReID(dataset_root, 'test', image_size=(48, 24))
    if is_initialized:
        dataset.full_init()
    assert dataset.get_content_digests() == {
        f'figures/{path.name}': hashlib.sha256(path.read_bytes()).hexdigest()[:32]
        for path in dataset_root.glob('figures/00[5-7]*')
    }


def test_training_opens_each_image_file_once(dataset_root, tmp_path, monkeypatch):
    open_counts, open_file = collections.Counter(), io.open

    def count_and_open(file, *args, **kwargs):
        open_counts[str(file)] += 1
        return open_file(file, *args, **kwargs)

    monkeypatch.setattr(io, 'open', count_and_open)
    monkeypatch.setattr(builtins, 'open', count_and_open)
    run_training(dataset_root, tmp_path)
    assert {open_counts[str(path)] for path in dataset_root.glob('figures/*')} == {1}


def test_latin_1_root_is_rejected(mutable_dataset_root, tmp_path):
    root = mutable_dataset_root.rename(tmp_path / os.fsdecode(b'cam\xe9ra'))
    with pytest.raises(MUCGError, match=r'cam\\xe9ra is not valid UTF-8'):
        CustomVIReID(root)


def test_published_lists_give_the_published_counts(reference_data, tmp_path):
    with zipfile.ZipFile(reference_data / 'protocols/real_lists.zip') as archive:
        archive.extractall(tmp_path)
    for list_path in tmp_path.glob('LLCM/idx/test_???.txt'):
        for line in list_path.read_text().splitlines():
            modality, identity, name = line.split()[0].split('/')
            directory = tmp_path / f'LLCM/test_{modality}/cam{int(name[6:8])}/{identity}'
            directory.mkdir(parents=True, exist_ok=True)
            (directory / name).touch()
    counts = json.loads((reference_data / 'protocols/sysu_counts.json').read_text())
    for camera, count_by_identity in counts['images'].items():
        for identity, count in count_by_identity.items():
            (directory := tmp_path / f'SYSU-MM01/{camera}/{int(identity):04d}').mkdir(parents=True)
            for number in range(count):
                (directory / f'{number + 1:04d}.jpg').touch()
    for dataset in (
        SYSUMM01(tmp_path / 'SYSU-MM01', infrared_labels=True),
        LLCM(tmp_path / 'LLCM', infrared_labels=True),
        *(RegDB(tmp_path / 'RegDB', trial, infrared_labels=True) for trial in range(1, 11)),
    ):
        assert {split: dataset.get_split_counts(split) for split in ('train', 'test')} == (
            dataset.PUBLISHED
        )
        assert not [warning for warning in dataset.validate() if 'distractor' not in warning]
