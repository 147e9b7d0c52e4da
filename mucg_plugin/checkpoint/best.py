"""The best_<metric>_epoch_N.pth files, each a copy of epoch_N.pth without the optimizer."""

from pathlib import Path
from typing import Any

from mucg_plugin.checkpoint.io import read_checkpoint, write_checkpoint
from mucg_plugin.checkpoint.schema import ValidationMetadata, get_checkpoint_metadata


def format_best_name(metric: str, epoch: int) -> str:
    """Return the file name that MMEngine's CheckpointHook would use."""
    return f'best_{metric}_epoch_{epoch}.pth'.replace('/', '_')


def update_best_files(checkpoint: dict[str, Any], directory: Path) -> None:
    """Write `checkpoint` for each metric whose best epoch it is, then delete the previous file."""
    validation = get_checkpoint_metadata(checkpoint).get('validation')
    if validation is None:
        return
    for metric, best_epoch in validation['best_epochs'].items():
        path = directory / format_best_name(metric, best_epoch)
        if best_epoch == checkpoint['meta']['epoch']:
            _write_best_file(checkpoint, path)
        if path.exists():
            for epoch in validation['history'].keys() - {best_epoch}:
                (directory / format_best_name(metric, epoch)).unlink(missing_ok=True)


def restore_best_files(
    validation: ValidationMetadata, source_directory: Path, directory: Path
) -> list[Path]:
    """Recreate the best files that a resumed run lacks, and return those that have no source.

    A run may have been killed before it wrote one, or may be resumed in another `directory`.
    """
    missing_paths = []
    for metric, epoch in validation['best_epochs'].items():
        if not (path := directory / format_best_name(metric, epoch)).exists():
            sources = source_directory / path.name, source_directory / f'epoch_{epoch}.pth'
            if source := next(filter(Path.exists, sources), None):
                _write_best_file(read_checkpoint(source), path)
            else:
                missing_paths.append(path)
    return missing_paths


def _write_best_file(checkpoint: dict[str, Any], path: Path) -> None:
    omitted_keys = 'optimizer', 'param_schedulers'
    write_checkpoint({k: v for k, v in checkpoint.items() if k not in omitted_keys}, path)
