"""The `dense-perception` command. Each module adds its subcommands in `register_commands`."""
