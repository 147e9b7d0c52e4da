import pytest

from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.limits import check_limit


def test_limit_is_inclusive():
    check_limit(1000, 1000, 'images')
    with pytest.raises(MUCGError, match='images: 1,001, and the limit is 1,000'):
        check_limit(1001, 1000, 'images')
