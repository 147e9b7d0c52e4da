from mucg_plugin.visualization.history import read_history


def write_log(directory, text):
    (directory / 'vis_data').mkdir(parents=True)
    (directory / 'vis_data/scalars.json').write_text(text)


def test_later_log_overrides_repeated_steps(tmp_path):
    write_log(tmp_path / '1', '{"step": 1, "loss": 9}\n{"step": 2, "loss": 8}\n')
    write_log(tmp_path / '2', '{"step": 2, "loss": 7}\n')
    assert read_history(tmp_path) == {'loss': {1: 9, 2: 7}}


def test_truncated_line_is_ignored(tmp_path):
    write_log(tmp_path / '1', '{"step": 1, "loss": 9}\n{"step": 2, "lo')
    assert read_history(tmp_path) == {'loss': {1: 9}}
