from mmengine import Config

from mucg_plugin.checkpoint.migration import parse_config_text


def test_parser_inverts_pretty_text():
    config = {
        'model': {'weights': {'a.b': -0.5, 'c': float('inf')}, 'heads': [{'type': 'WILHead'}]},
        'load_from': None,
        'sizes': [[1, 2], [3, 4]],
        'work_dir': "user's run",
    }
    assert parse_config_text(Config(config).pretty_text) == config


def test_parser_updates_type_names():
    text = "hooks = [dict(type='StrangerRejectionHook', name='BatchShift')]"
    assert parse_config_text(text) == {
        'hooks': [{'type': 'OpenSetRejectionHook', 'name': 'BatchShift'}]
    }


def test_parser_executes_nothing(tmp_path):
    call = f'open({str(tmp_path / "marker")!r}, {"w"!r})'
    assert parse_config_text(f'{call}\nmodel = dict(file={call})') == {'model': {'file': call}}
    assert not (tmp_path / 'marker').exists()
