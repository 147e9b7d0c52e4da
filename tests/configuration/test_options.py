import pytest
from support import assert_cli_error, run_cli

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import load_config


def test_override_of_a_substituted_variable_raises(tmp_path):
    path = tmp_path / 'config.py'
    path.write_text(
        "_base_ = __import__('mucg_plugin').config_path('mucg_demo')\n"
        'lr = 0.1\noptim_wrapper = dict(optimizer=dict(lr=lr))\n'
    )
    with pytest.raises(MUCGError, match='lr is a variable'):
        load_config(str(path), {'lr': 0.2})


def test_custom_imports_option_imports_the_module():
    with pytest.raises(MUCGError, match=r'custom_imports.*missing_module'):
        load_config('mucg_demo', {'custom_imports.imports': ['missing_module']})


@pytest.mark.parametrize(
    'flags', [('--vary', '--over'), ('--vary', '--vary'), ('--over', '--over')]
)
def test_key_on_two_sweep_axes_is_rejected(tmp_path, flags):
    axes = flags[0], 'seed=0,1', flags[1], 'seed=2,3'
    with assert_cli_error('seed is varied twice'):
        run_cli('sweep', 'mucg_demo', *axes, '--work-dir', tmp_path)
