"""Comparison with the public evaluator, on synthetic datasets of full size."""

import hashlib
import json
import subprocess
import sys

import pytest
from support import run_cli

from mucg_plugin.datasets import SYSUMM01

GALLERY_DIGESTS = {
    'all': '2014e01946b3cdcb',
    'indoor': 'c6204446c34b3c17',
    'official-all': '435da3a6f01f86bd',
    'official-indoor': '3bdcfab75733645f',
    'official-all-multi': '38cf3f3d2b7692ed',
    'official-indoor-multi': '9275bca93a18c591',
}


@pytest.mark.parametrize('name', ['sysu', 'regdb', 'llcm'])
def test_scores_and_galleries_equal_public_evaluator(reference_data, tmp_path, name):
    root, output_path = tmp_path / 'camera', tmp_path / 'results.json'
    subprocess.run(
        [sys.executable, reference_data / 'protocols/make_tree.py', name, root], check=True
    )
    output = run_cli(
        'score-features',
        f'mucg_{name}',
        root / 'features.npz',
        '--data-root',
        root,
        '--out',
        output_path,
    )
    results = json.loads(output_path.read_text())
    expected = json.loads((reference_data / 'protocols/expected.json').read_text())[name]
    assert {key: results['metrics'][key] for key in expected} == pytest.approx(expected, abs=0.01)
    if name == 'sysu':
        assert 'warning' not in output
        assert (results['headline'], results['protocols']['indoor']['valid_queries']) == (
            'all',
            2208,
        )
        dataset = SYSUMM01(root, 'test')
        for protocol in dataset.protocols():
            paths = [
                dataset.records[index].path for trial in protocol.trials for index in trial.gallery
            ]
            digest = hashlib.sha256('\n'.join(paths).encode()).hexdigest()
            assert digest[:16] == GALLERY_DIGESTS[protocol.name]
