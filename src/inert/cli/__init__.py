"""The `inert` command: arguments, tables and progress, with a module for each command."""
