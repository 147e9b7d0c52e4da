"""Runs a `mucg` command with the code of this checkout."""

import sys
from pathlib import Path


def launch(command: str) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from mucg_cli import main

    main([command, *sys.argv[1:]])
