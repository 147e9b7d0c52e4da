from support import make_head_inputs


def test_modalities_number_the_three_groups():
    assert make_head_inputs().modalities.tolist() == [0] * 6 + [1] * 6 + [2] * 6
