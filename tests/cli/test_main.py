from unittest.mock import Mock

import pytest

from mucg_cli import main


@pytest.mark.parametrize(
    ('command', 'expected_call_count'),
    [
        ('train config', 1),
        ('test config checkpoint', 1),
        ('demo', 1),
        ('configs', 0),
        ('export checkpoint output', 0),
    ],
)
def test_malloc_trim_is_disabled_only_for_train_test_and_demo(
    monkeypatch, command, expected_call_count
):
    disable_malloc_trim = Mock()
    monkeypatch.setattr('mucg_plugin.utils.hardware.disable_malloc_trim', disable_malloc_trim)
    monkeypatch.setattr('mucg_cli.pkgutil', Mock())
    main(command.split())
    assert disable_malloc_trim.call_count == expected_call_count
