"""The functions that implement the `mucg` subcommands."""
