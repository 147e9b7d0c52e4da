from mucg_plugin.utils.tables import format_table


def test_numeric_strings_are_not_reformatted():
    header, _, row = format_table([['identity', 'gain'], ['007', '+1.50']]).splitlines()
    assert header.split() == ['|', 'identity', '|', 'gain', '|']
    assert row.split() == ['|', '007', '|', '+1.50', '|']
