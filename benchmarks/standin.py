"""transformers' `from_pretrained` through the first forward pass, with the stand-in and without."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, evict, forked, hub_model, race

MODELS = {
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "GPT-2 (misaligned, so inert copies it)": "openai-community/gpt2",
}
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
            for state in ("cold", "cached"):
                timers = {name: partial(ask, w, folder, state) for name, w in workers.items()}
                target = 1 if label == "SmolLM2" else None
                yield race(f"`from_pretrained` to first logits, {label}, {state}", timers, target)


def ask(worker, folder, state):
    """Have a worker time one load. Each library finds the cache as its own cold load left it."""
    evict(folder / "model.safetensors")
    for _ in range(1 if state == "cold" else 2):
        print(folder, file=worker.stdin, flush=True)
        seconds = float(worker.stdout.readline())
    return seconds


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
