import pytest

from mucg_plugin.utils.errors import MUCGError, get_error_summary, require_positive


@pytest.mark.parametrize('value', [0, -1, float('nan'), '1'])
def test_require_positive_names_the_invalid_option(value):
    with pytest.raises(MUCGError, match=f'^gamma .* not {value!r}'):
        require_positive(steps=1, balance=None, gamma=value)


@pytest.mark.parametrize(('message', 'expected'), [('\nfirst\nsecond', 'first'), ('', 'OSError')])
def test_error_summary_is_first_line_or_type_name(message, expected):
    assert get_error_summary(OSError(message)) == expected
