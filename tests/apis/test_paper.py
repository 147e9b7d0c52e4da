import pytest
from support import (
    build_model,
    load_last_checkpoint,
    make_random_batch,
    run_training,
)

from mucg_plugin.apis.paper import build_experiments, reproduce_paper_table


@pytest.mark.parametrize(
    'experiment',
    build_experiments('table3', 'ward')['table3'],
    ids=lambda experiment: experiment.label,
)
def test_table3_experiment_enables_modules_in_its_label(dataset_root, tmp_path, experiment):
    losses = build_model(experiment.config)(*make_random_batch(), mode='loss')
    assert ('loss_id_mixed' in losses) == ('DIMG' in experiment.label)
    assert ('loss_mcl' in losses) == ('MCL' in experiment.label)
    state = load_last_checkpoint(run_training(dataset_root, tmp_path, config=experiment.config))[
        'mucg'
    ]['pseudo_labels'][0]
    assert (state['confidence'] < 1).any() == ('WIL' in experiment.label)


def test_paper_table_averages_regdb_trials_and_lists_reported_values(tmp_path, monkeypatch):
    def get_fake_results(cfg, *_):
        metrics = {'vis2ir/mAP': cfg.test_dataloader.dataset.trial}
        conditions = {'test_time_extras': [], 'infrared_labels_used': 0}
        return {'metrics': metrics, 'directory_name': 'run', **conditions}

    monkeypatch.setattr('mucg_plugin.apis.sweep._run_or_resume', get_fake_results)
    reproduce_paper_table('table4', 'regdb', work_dir=tmp_path)
    header, _, row, *_ = (tmp_path / 'table4_regdb.md').read_text().splitlines()
    cells = dict(
        zip(*([cell.strip() for cell in line.split('|')] for line in (header, row)), strict=True)
    )
    assert cells['Visible to infrared, mAP'] == '**5.50** ± 3.03'
    assert cells['In the paper, Visible to infrared, mAP'] == '75.4'
