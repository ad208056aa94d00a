"""transformers' `from_pretrained` through the first forward pass, with the stand-in and without."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import Row, evict, forked, hub_model

MODELS = {
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "GPT-2 (misaligned, so inert copies it)": "openai-community/gpt2",
}
STATES = ("cold", "cached")
LAUNCHERS = {"inert": [sys.executable, "-m", "inert", "run"], "safetensors": [sys.executable]}


def run(scratch: Path) -> Iterator[Row]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(subprocess.Popen([*launcher, "-m", __name__, name], **pipes))
            for name, launcher in LAUNCHERS.items()
        }
        for worker in workers.values():
            worker.stdout.readline()  # neither is timed while the other still imports
        for label, repo in MODELS.items():
            folder = hub_model(repo)
            rounds = [{name: ask(w, folder) for name, w in workers.items()} for _ in range(5)]
            for state in STATES:
                seconds = {name: median(r[name][state] for r in rounds) for name in workers}
                job = f"`from_pretrained` to first logits, {label}, {state}"
                yield Row(job, seconds, 1 if label == "SmolLM2" else None)


def ask(worker, folder):
    """Time a cold load, and then one that finds the cache as that library left it."""
    evict(folder / "model.safetensors")
    print(folder, folder, sep="\n", file=worker.stdin, flush=True)
    return {state: float(worker.stdout.readline()) for state in STATES}


def serve(library):
    """Import everything once, then time a fresh fork for each folder named on stdin."""
    import safetensors
    import torch
    import transformers
    from transformers import AutoModelForCausalLM, GPT2LMHeadModel, LlamaForCausalLM  # noqa: F401

    assert safetensors.safe_open.__module__.startswith("inert") == (library == "inert")
    transformers.logging.disable_progress_bar()

    @torch.inference_mode()
    def first_logits(folder):
        model = AutoModelForCausalLM.from_pretrained(folder)
        assert model(torch.tensor([[1, 2, 3, 4]])).logits.isfinite().all()
        return model

    print("ready", flush=True)
    for line in sys.stdin:
        print(forked(partial(first_logits, line.rstrip("\n")))(), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
