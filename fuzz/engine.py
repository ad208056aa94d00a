"""Hand one target to libFuzzer. `python -m fuzz.engine TARGET FILE` replays a saved fault."""

import sys
import warnings
from importlib import import_module
from random import Random

import atheris


def main() -> None:
    program, name, *options = sys.argv

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        if seed % 2 and hasattr(target, "mutate"):
            return target.mutate(data, Random(seed))[:max_size]
        return atheris.Mutate(data, max_size)

    with atheris.instrument_imports(include=["inert"]):  # still on, for inert's late imports
        target = import_module(f"fuzz.targets.{name}")
        warnings.simplefilter("error")  # a warning about a file's bytes is not inert's own error
        # A custom mutator turns off the slow growth of inputs, unless it is asked for.
        atheris.Setup([program, "-len_control=100", *options], target.check, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
