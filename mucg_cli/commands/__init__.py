"""The subcommands, one module per topic."""
