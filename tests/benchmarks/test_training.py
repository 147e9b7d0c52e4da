import math

import pytest
import torch
from support import TINY_OPTIONS

from mucg_plugin.apis.config import parse_options
from mucg_plugin.benchmarks import run_phases, training
from mucg_plugin.benchmarks.cases import CASES
from mucg_plugin.benchmarks.synthetic_datasets import write_sysu


@pytest.fixture
def sysu_root(tmp_path, monkeypatch):
    """18 infrared training images and 15 test images, for a small network."""
    for key, value in parse_options([*TINY_OPTIONS, 'train_cfg.max_epochs=80']).items():
        monkeypatch.setitem(training.OFFLINE_OPTIONS, key, value)
    write_sysu(tmp_path / 'sysu', 12, 3, 1)
    return tmp_path / 'sysu'


def count_network_inputs(workload):
    counts = []

    def count_stem_inputs(module, arguments):
        if getattr(module, 'in_channels', None) == 3:
            counts.append(len(arguments[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(count_stem_inputs):
        workload()
    return sum(counts)


@pytest.mark.parametrize(
    ('name', 'image_count'),
    [('step-sysu', 8), ('infrared-pass', 18), ('extraction-cached', 15), ('extraction-files', 15)],
)
def test_both_sides_process_the_same_number_of_images(sysu_root, name, image_count):
    own_setup, baselines, _ = CASES[name]
    for setup in (own_setup, *baselines.values()):
        assert count_network_inputs(setup(sysu_root)) == image_count


def test_run_phases_extrapolate_to_the_published_dataset(sysu_root):
    _, *phases, total = run_phases.measure_run_phases(sysu_root)
    counts = {name: int(count) for name, _, count, _ in phases}
    assert (counts['step'], counts['labeling']) == (80 * math.ceil(22258 / 4), 78)
    minutes = sum(float(seconds) * int(count) for _, seconds, count, _ in phases) / 60
    assert float(total[-1]) == pytest.approx(minutes, rel=0.01)
