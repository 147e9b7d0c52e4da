"""A run's logged scalars."""

import contextlib
import json
from collections import defaultdict
from pathlib import Path

from mucg_plugin.utils.errors import MUCGError

type Curve = dict[int, float]  # by step, or by epoch for `labels/*`


def read_history(work_dir: str | Path) -> dict[str, Curve]:
    """Return each scalar's curve from all logs of a run. Later logs override earlier ones.

    Raises:
        MUCGError: If `work_dir` contains no scalar log.
    """
    logs = sorted(Path(work_dir).glob('*/vis_data/scalars.json'))
    if not logs:
        raise MUCGError(f'{work_dir} contains no */vis_data/scalars.json.')
    history: dict[str, Curve] = defaultdict(dict)
    for line in (line for log in logs for line in log.read_text().splitlines()):
        with contextlib.suppress(json.JSONDecodeError):  # a killed run may truncate the last line
            scalars = json.loads(line)
            step = scalars.pop('step')
            for name, value in scalars.items():
                history[name][step] = value
    return {name: dict(sorted(curve.items())) for name, curve in history.items()}
