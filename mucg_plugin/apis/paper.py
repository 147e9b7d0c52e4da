"""`mucg paper`: the experiments of each table of the paper, and its reported values."""

from pathlib import Path
from typing import Any

from mucg_plugin.apis.sweep import (
    Experiment,
    list_display_names,
    list_summary_outputs,
    raise_on_failures,
    run_experiments,
    write_summary,
)
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.output_guard import check_outputs
from mucg_plugin.visualization.display_names import format_row_name
from mucg_plugin.visualization.figures import FigureOptions

_DEFAULT_AVERAGING_AXES = {
    'regdb': ['trial=1..10'],
    'ward': ['data_root=data/ward0,data/ward1,data/ward2'],
}
_FIGURE_4_AXES = {
    'model.heads.wil.loss_weight': (0.01, 0.05, 0.1, 0.5, 1.0),
    'model.heads.mcl.loss_weight': (1, 3, 5, 7, 10),
}
_RANK1_AND_MAP = ('rank1', 'mAP')
_COMPARED_METHODS = ['baselines/otla', 'baselines/dpis', '']
# table -> each row's changes to the dataset's MUCG config
_TABLE_ROWS = {
    'table1': _COMPARED_METHODS,
    'table2': _COMPARED_METHODS,
    'table3': [
        f'ablations/{modules}'
        for modules in ('no_modules', 'dimg', 'dimg_mcl', 'wil', 'wil_mcl', 'dimg_wil_mcl')
    ],
    'table4': ['ablations/wil_minus', 'ablations/mcl_minus', ''],
    'table5': [f'ablations/dimg_stage{stage}' for stage in (1, 2, 3, 4)],
}
# (table, dataset) -> protocols, metrics, and the reported values of each row
_REPORTED_VALUES: dict[
    tuple[str, str], tuple[tuple[str, ...], tuple[str, ...], list[tuple[float, ...]]]
] = {
    ('table1', 'sysu'): (
        ('all', 'indoor'),
        _RANK1_AND_MAP,
        [(48.2, 43.9, 47.4, 56.8), (58.4, 55.6, 63.0, 70.0), (68.8, 65.9, 77.4, 81.0)],
    ),
    # The last value is truncated in the text of Table 1.
    ('table1', 'regdb'): (
        ('vis2ir', 'ir2vis'),
        _RANK1_AND_MAP,
        [(49.9, 41.8, 49.6, 42.8), (62.3, 53.2, 61.5, 52.7), (86.9, 76.7, 83.7)],
    ),
    ('table2', 'llcm'): (
        ('vis2ir', 'ir2vis'),
        _RANK1_AND_MAP,
        [(44.2, 48.2, 36.2, 42.2), (), (51.9, 55.2, 43.8, 49.8)],
    ),
    ('table3', 'sysu'): (
        ('all',),
        _RANK1_AND_MAP,
        [(43.6, 42.5), (48.6, 47.0), (53.8, 50.8), (64.4, 61.5), (64.9, 62.4), (68.8, 65.9)],
    ),
    ('table3', 'regdb'): (
        ('vis2ir',),
        _RANK1_AND_MAP,
        [(66.2, 59.6), (79.1, 68.7), (80.8, 70.6), (73.9, 67.8), (84.0, 75.5), (86.9, 76.7)],
    ),
    ('table4', 'sysu'): (('all',), _RANK1_AND_MAP, [(67.5, 64.0), (67.0, 64.0), (68.8, 65.9)]),
    ('table4', 'regdb'): (('vis2ir',), _RANK1_AND_MAP, [(86.6, 75.4), (74.0, 66.8), (86.9, 76.7)]),
    ('table5', 'sysu'): (
        ('all',),
        ('rank1', 'rank10', 'rank20', 'mAP'),
        [
            (66.0, 93.0, 96.9, 62.9),
            (66.2, 93.2, 97.1, 63.1),
            (68.8, 94.7, 97.8, 65.9),
            (68.0, 94.4, 97.7, 64.4),
        ],
    ),
}


def reproduce_paper_table(
    name: str,
    dataset: str,
    over: list[str] | None = None,
    work_dir: str = 'work_dirs/sweeps',
    data_root: str | None = None,
    cfg_options: dict[str, Any] | None = None,
    **figure_options: Any,
) -> None:
    """Run the experiments of the table or figure `name` on `dataset`, and write the results.

    `figure_options` are the arguments of `FigureOptions`.

    Raises:
        MUCGError: If the table does not cover `dataset`, or a run failed.
    """
    if name in ('table1', 'table2') and (name == 'table2') != (dataset == 'llcm'):
        raise MUCGError(
            f'{name} does not cover dataset={dataset}: use table2 for llcm, otherwise table1.'
        )
    specified_keys = {axis.partition('=')[0] for axis in over or ()} | set(cfg_options or ())
    specified_keys |= {'data_root'} if data_root else set()
    over = [
        *(over or ()),
        *(
            axis
            for axis in _DEFAULT_AVERAGING_AXES.get(dataset, ())
            if axis.partition('=')[0] not in specified_keys
        ),
    ]
    experiments_by_stem = {
        Path(work_dir, f'{title}_{dataset}'): experiments
        for title, experiments in build_experiments(name, dataset).items()
    }
    figure, has_figure = FigureOptions(**figure_options), name == 'figure4'
    check_outputs(
        [
            output
            for stem in experiments_by_stem
            for output in list_summary_outputs(stem, has_figure)
        ]
    )
    all_summaries = []
    for stem, experiments in experiments_by_stem.items():
        summaries = run_experiments(experiments, over, work_dir, data_root, cfg_options)
        write_summary(summaries, stem, figure if has_figure else None)
        all_summaries += summaries
    raise_on_failures(all_summaries)


def build_experiments(name: str, dataset: str) -> dict[str, list[Experiment]]:
    """Return the experiments of a table, or of each panel of Figure 4, by output name."""
    parent = 'ward/mucg' if dataset == 'ward' else f'mucg_{dataset}'
    if name == 'figure4':
        return {
            f'figure4_{key.split(".")[2]}': [
                Experiment(f'{key}={v}', parent, {key: v}, {}, format_row_name('MUCG', {key: v}))
                for v in values
            ]
            for key, values in _FIGURE_4_AXES.items()
        }
    protocols, metrics, reported_values = _REPORTED_VALUES.get(
        (name, dataset), ((), (), [()] * len(_TABLE_ROWS[name]))
    )
    columns = [f'{protocol}/{metric}' for protocol in protocols for metric in metrics]
    configs = [f'{parent}+{changes}'.rstrip('+') for changes in _TABLE_ROWS[name]]
    rows = zip(list_display_names(configs), configs, reported_values, strict=True)
    return {
        name: [
            Experiment(label, config, reported_metrics=dict(zip(columns, values, strict=False)))
            for label, config, values in rows
        ]
    }
