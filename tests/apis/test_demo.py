from functools import partial

import pytest
from support import read_run_results, run_cli

from mucg_plugin.apis import demo


def test_demo_improves_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    short_schedule = {'train_cfg.max_epochs': 4}
    monkeypatch.setattr(demo, 'load_config', partial(demo.load_config, options=short_schedule))
    header, _, *lines = run_cli('demo').splitlines()[-5:]
    _, *metrics = (cell.strip() for cell in header.strip('|').split('|'))
    table = {
        name.strip(): dict(zip(metrics, map(float, values), strict=True))
        for name, *values in (line.strip('|').split('|') for line in lines)
    }
    (work_dir,) = tmp_path.glob('work_dirs/demo/run_*')
    for metric in ('ir2vis/mAP', 'vis2ir/mAP'):
        trained_map = read_run_results(work_dir)['metrics'][metric]
        assert table['MUCG'][metric] == pytest.approx(trained_map, abs=0.051)
        assert trained_map > table['untrained'][metric]
    assert table['gain']['ir2vis/mAP'] > 6
