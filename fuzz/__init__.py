"""Fuzz inert's parsers with atheris: `make fuzz`, or `python -m fuzz --help`."""
