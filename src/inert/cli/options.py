"""Parameters that several commands share."""

import click

PATH = click.Path(readable=False)  # completes file names, but lets URLs through unchecked
json_option = click.option("--json", is_flag=True, help="Print the result as JSON.")
