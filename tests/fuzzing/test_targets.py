"""The fuzz targets, without atheris: their seeds, and a few seeded changes of each."""

from importlib import import_module
from random import Random

import pytest

from fuzz.targets import NAMES, containers
from inert.jobs.examining.model import open_model

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", NAMES)
def test_seeds_and_their_mutants_give_a_right_result_or_an_inert_error(name):
    target, random = import_module(f"fuzz.targets.{name}"), Random(0)
    seeds = list(target.seeds())
    assert seeds
    for seed in seeds:
        target.check(seed)
    for seed in random.choices(seeds, k=300):
        at = random.randrange(len(seed))
        target.check(seed[:at] + random.choice(target.WORDS) + seed[at + random.randrange(3) :])
        if hasattr(target, "mutate"):
            target.check(target.mutate(seed, random))


def test_container_seeds_reach_tensors_in_every_format():
    models = [open_model(containers.file_from(seed)) for seed in containers.seeds()]
    assert all(model.tensors for model in models)
    formats = {model.format.partition(" (")[0] for model in models}
    torch_formats = {"torch zip", "torch legacy", "torch tar", "torchscript"}
    assert formats == {*torch_formats, "pickle", "npy", "npz"}
