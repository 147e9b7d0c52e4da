"""`mucg audit`: the accuracy of the pseudo-labels, from a random sample that the user marks."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from scipy.special import betaincinv

from mucg_plugin.apis.labels import check_label_outputs, predict_pseudo_labels
from mucg_plugin.datasets.annotations import read_rows
from mucg_plugin.labeling.selection import find_pseudo_labeled, sample_for_audit
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError, require_integer
from mucg_plugin.utils.limits import check_limit
from mucg_plugin.utils.output_guard import Output
from mucg_plugin.visualization.marking_page import MAX_PAGE_IMAGES, PageItem, write_marking_page

_COLUMNS = ('path', 'pseudo_label', 'mark')
_MARKS = ('right', 'wrong', 'unsure')
_TAIL_PROBABILITY = 0.025


def run_audit(
    config: str,
    checkpoint: str | None = None,
    out: str | None = None,
    count: int | None = None,
    seed: int | None = None,
    data_root: str | None = None,
    cfg_options: dict[str, Any] | None = None,
) -> None:
    """Call `write_audit_page`, or `score_audit` if `config` is the only argument.

    Raises:
        MUCGError: If the arguments match neither form, or the called function raises it.
    """
    options: dict[str, Any] = {'out': out, 'count': count, 'seed': seed, 'data_root': data_root}
    options = {name: value for name, value in options.items() if value is not None}
    if checkpoint:
        write_audit_page(config, checkpoint, cfg_options=cfg_options, **options)
    elif options or cfg_options or Path(config).suffix.lower() not in ('.csv', '.tsv', '.txt'):
        raise MUCGError(
            f'{config} needs a checkpoint, or must be a .csv file without options: use '
            '`mucg audit CONFIG CHECKPOINT` to write a page, and `mucg audit FILE.csv` to score it.'
        )
    else:
        score_audit(config)


def write_audit_page(
    config: str,
    checkpoint: str,
    out: str = 'audit.html',
    count: int = 50,
    seed: int = 0,
    data_root: str | None = None,
    cfg_options: dict[str, Any] | None = None,
) -> None:
    """Write a random sample of `count` pseudo-labels to the HTML page `out`.

    Raises:
        MUCGError: If an argument is invalid, `out` would replace an input or another file, or no
            image has a pseudo-label.
    """
    require_integer(1, count=count)
    require_integer(0, seed=seed)
    check_limit(count, MAX_PAGE_IMAGES, 'images for one page (--count)')
    output = Output(out, output_kinds.AUDIT_PAGE)
    check_label_outputs([output], config, checkpoint, cfg_options)
    dataset, state, _ = predict_pseudo_labels(config, checkpoint, data_root, cfg_options)
    items = []
    for index in sample_for_audit(state, count, seed):
        path = dataset.infrared_records[index].path
        identity = dataset.identities[int(state.labels[index])]
        items.append(PageItem(path, [identity], (path, identity)))
    if not items:
        raise MUCGError(f'{checkpoint} has no pseudo-label: each image is annotated or rejected.')
    intervals = [
        compute_accuracy_interval(right_count, len(items) - right_count, 0)
        for right_count in range(len(items) + 1)
    ]
    csv_name = f'{Path(out).stem}.csv'
    write_marking_page(
        output,
        'audit.html',
        dataset,
        items,
        marks=_MARKS,
        reference_count=6,
        csv_name=csv_name,
        header=_COLUMNS,
        title=f'Audit of {checkpoint}',
        population_size=int(find_pseudo_labeled(state).sum()),
        limits={
            'lower': [f'{lower:.1%}' for lower, _ in intervals],
            'upper': [f'{upper:.1%}' for _, upper in intervals],
        },
    )
    print(
        f'Open {out} in a browser, mark its {len(items):,} images and save the CSV file. '
        f'Then run `mucg audit {shlex.quote(csv_name)}`.'
    )


def score_audit(path: str | Path) -> tuple[float, float]:
    """Print the accuracy of the marks in the CSV file `path`, and return its 95% interval.

    Raises:
        MUCGError: If the file is invalid, or has no mark other than unsure.
    """
    counts = _count_marks(Path(path))
    right_count, wrong_count = counts['right'], counts['wrong']
    if not right_count + wrong_count:
        raise MUCGError(f'{path} has no row whose mark is right or wrong.')
    unsure_count = counts['unsure'] + counts['']
    lower, upper = compute_accuracy_interval(right_count, wrong_count, unsure_count)
    summary = ', '.join(f'{counts[mark]:,} {mark}' for mark in _MARKS)
    if counts['']:
        summary += f', {counts[""]:,} unmarked'
    print(
        f'Pseudo-label accuracy: {right_count / (right_count + wrong_count):.1%}, '
        f'95% confidence interval {lower:.1%} to {upper:.1%} ({summary}).'
    )
    if unsure_count:
        print('The interval allows each unsure or unmarked label to be either right or wrong.')
    return lower, upper


def compute_accuracy_interval(
    right_count: int, wrong_count: int, unsure_count: int
) -> tuple[float, float]:
    """Return the 95% Clopper-Pearson interval of the fraction of right labels.

    Unsure marks count as wrong for the lower limit, and as right for the upper limit. Excluding
    them would bias the interval, because difficult images have more wrong labels.
    """

    def compute_lower_limit(success_count: int) -> float:
        failure_count = right_count + wrong_count + unsure_count - success_count
        if not success_count:
            return 0.0
        return float(betaincinv(success_count, failure_count + 1, _TAIL_PROBABILITY))

    return compute_lower_limit(right_count), 1 - compute_lower_limit(wrong_count)


def _count_marks(path: Path) -> Counter[str]:
    """Return the number of rows with each mark. The key of unmarked rows is ''."""
    errors: list[str] = []
    mark_by_path: dict[str, str] = {}
    for location, (image_path, identity, mark) in read_rows(path, _COLUMNS, errors):
        if mark.lower() not in ('', *_MARKS):
            errors.append(f'{location}: mark {mark!r} is not right, wrong, unsure or empty')
        elif not (image_path and identity):
            errors.append(f'{location}: path or pseudo_label is empty')
        elif image_path in mark_by_path:
            errors.append(f'{location}: path {image_path!r} is also in an earlier row')
        mark_by_path[image_path] = mark.lower()
    if errors:
        raise MUCGError(f'{errors[0]}.')
    return Counter(mark_by_path.values())
