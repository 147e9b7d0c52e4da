"""The check that an output replaces neither an input nor a file of another origin."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import write_atomically
from mucg_plugin.utils.output_kinds import OutputKind
from mucg_plugin.utils.signatures import add_signature, has_signature, verify_signature


class Output(NamedTuple):
    """A file that a command writes."""

    path: str | Path
    kind: OutputKind

    @property
    def file_format(self) -> str:
        """The format of the file's signature."""
        return self.kind.file_format or Path(self.path).suffix[1:].lower()


def check_outputs(outputs: Sequence[Output], inputs: Iterable[str | Path] = ()) -> None:
    """Check all `outputs` of a command, before its work starts.

    Args:
        outputs: The files that the command will write.
        inputs: The files that it reads. They are compared by device and inode.

    Raises:
        MUCGError: If two outputs have the same path, or an output is an input, is below a file,
            or exists and is not an unmodified earlier output of its kind.
    """
    inputs = list(inputs)
    real_paths = [os.path.realpath(output.path) for output in outputs]
    for output, real_path in zip(outputs, real_paths, strict=True):
        path = Path(output.path)
        if real_paths.count(real_path) > 1:
            raise MUCGError(f'Two outputs have the path {path}. Choose another output path.')
        ancestor = next(parent for parent in Path(real_path).parents if parent.exists())
        if not ancestor.is_dir():
            raise MUCGError(f'Cannot write {path}: {ancestor} is not a directory.')
        # `real_path` also resolves `new_directory/../file`, which exists once the parent is made.
        if input_path := find_same_file(real_path, inputs):
            raise MUCGError(
                f'The output {path} would overwrite the input {input_path}. '
                'Choose another output path.'
            )
        if not is_replaceable(output):
            raise MUCGError(
                f'{path} exists and is not an unmodified output of `mucg {output.kind.command}`. '
                'Move it, or choose another output path.'
            )


def write_output(output: Output, content: bytes | str) -> None:
    """Sign `content` and write it atomically.

    Raises:
        MUCGError: If the write fails, or `check_outputs` does: the file may have changed since
            the command started.
    """
    check_outputs([output])
    content = content.encode() if isinstance(content, str) else content
    write_atomically(output.path, add_signature(content, output.kind.name, output.file_format))


def is_replaceable(output: Output) -> bool:
    """Return whether the path is unused, or holds an unmodified earlier output of its kind."""
    path = Path(os.path.realpath(output.path))
    if not path.is_file():
        return not (os.path.lexists(path) or os.path.islink(output.path))
    try:
        content = path.read_bytes()
        if has_signature(content):
            return verify_signature(content, output.kind.name, output.file_format)
        return output.kind.matches_unsigned(path)
    except Exception:  # parsers raise many exception types for a file of another format
        return False


def find_same_file(path: str | Path, candidates: Iterable[str | Path]) -> str | Path | None:
    """Return the first of `candidates` that is the file `path`, through any link, or None."""
    if not os.path.exists(path):
        return None
    return next((c for c in candidates if os.path.exists(c) and os.path.samefile(c, path)), None)
