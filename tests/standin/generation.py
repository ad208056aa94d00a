"""The same generation, for the reference's process and the stand-in's."""

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")


def generate(folder):
    """Load a model, and give it with its greedy continuation of one prompt."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(folder)
    prompt = AutoTokenizer.from_pretrained(folder)("The capital of France is", return_tensors="pt")
    return model, model.generate(**prompt, max_new_tokens=8, do_sample=False)[0].tolist()
