"""`inert run`."""

import click

from inert.cli.options import PATH


class _Verbatim(click.Command):
    """Gives the program every word: click would find its own -h in -Xfaulthandler."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_ours = bool(args) and args[0] in ("--", *ctx.help_option_names)
        return super().parse_args(ctx, args if is_ours else ["--", *args])


@click.command(
    "run", cls=_Verbatim, short_help="Run a program with inert in the place of safetensors."
)
@click.argument("program", type=PATH, nargs=-1, required=True)
def command(program: tuple[str, ...]) -> None:
    """Run a program and its child processes with inert in the place of safetensors.

    PROGRAM is SCRIPT.py, -m MODULE or any command, and then its arguments.
    """
    from inert.integrations.standin.launching import launch

    launch(list(program))
