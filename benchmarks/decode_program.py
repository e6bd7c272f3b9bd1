"""A program to optimise: a Llama with random weights decodes given tokens, one at a time. See benchmarks/decode.py.

It has 1.2 billion parameters, or with --tiny a few million. It needs torch and transformers, and not Ratchet.
"""

import argparse
import os
import time
from pathlib import Path

import torch

SIZES = {
    "1b": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256},
    "tiny": {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 4, "vocab_size": 1000},
}
PROMPT_TOKENS = 128
NEW_TOKENS = 32  # few, since cuDNN's attention takes a tenth of a second to warm up for each length
TIMED_ROUNDS = 4
# In bfloat16 the logits are about 3% from those in float32, and any change of rounding moves them as far again.
# So a patched program is not held to the original's logits, but to the original's distance from float32.
MAX_ERROR_RATIO = 1.25
NEGLIGIBLE_ERROR = 1e-4  # for a CPU, where the model is in float32 already


@torch.no_grad()
def decode(model, step, static_cache, tokens):
    """Returns the logits of each step, and their seconds. The tokens are given, so no near tie changes the rest."""
    from transformers import DynamicCache

    if static_cache:
        static_cache.reset()
    cache = static_cache or DynamicCache(config=model.config)
    model(tokens[:, :PROMPT_TOKENS], past_key_values=cache).logits.sum().item()
    logits = []
    started = time.perf_counter()
    for token in tokens[:, PROMPT_TOKENS:].T.contiguous():
        logits.append(step(token[None], past_key_values=cache).logits[0, -1].clone())
        logits[-1].argmax().item()  # a sampler waits for each token
    return torch.stack(logits), time.perf_counter() - started


def warm_up(model, step, static_cache, tokens):
    """Decodes once. Ratchet's profile leaves out a function of this name."""
    decode(model, step, static_cache, tokens)


def make_model_and_tokens(size):
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    config = LlamaConfig(num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True, **SIZES[size])
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
        tokens = torch.randint(config.vocab_size, [1, PROMPT_TOKENS + NEW_TOKENS])
    return model, tokens


def run(size, mode):
    from transformers import StaticCache

    model, tokens = make_model_and_tokens(size)
    step = torch.compile(model, mode=mode) if mode else model
    static_cache = StaticCache(config=model.config, max_cache_len=tokens.shape[1]) if mode else None

    warm_up(model, step, static_cache, tokens)
    total_seconds = 0
    for _ in range(TIMED_ROUNDS):
        logits, seconds = decode(model, step, static_cache, tokens)
        total_seconds += seconds
    print(f"{TIMED_ROUNDS * NEW_TOKENS / total_seconds:.2f} tokens/s")
    if "RATCHET_RESULTS" in os.environ:
        torch.save(logits.cpu(), Path(os.environ["RATCHET_RESULTS"], "logits.pt"))


@torch.no_grad()
def save_reference(size, file):
    """Saves the logits that the same weights give in float32."""
    model, tokens = make_model_and_tokens(size)
    logits = model.float()(tokens).logits[0, PROMPT_TOKENS:]
    torch.save(logits.cpu(), file)


def logit_error(reference_file, results_folder):
    """Returns the largest relative error of any step's logits."""
    reference = torch.load(reference_file)
    logits = torch.load(Path(results_folder, "logits.pt")).float()
    return ((logits - reference).norm(dim=1) / reference.norm(dim=1)).max().item()


def check(reference_file):
    original = logit_error(reference_file, os.environ["RATCHET_ORIGINAL"])
    patched = logit_error(reference_file, os.environ["RATCHET_PATCHED"])
    if not patched <= max(MAX_ERROR_RATIO * original, NEGLIGIBLE_ERROR):
        raise SystemExit(f"the logits are {patched:.2%} from the reference, and the original's {original:.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--compile", choices=["default", "reduce-overhead"], help="a mode of torch.compile")
    parser.add_argument("--save-reference", metavar="FILE", help="save the logits in float32")
    parser.add_argument("--check", metavar="FILE", help="compare two runs with that reference, for --output-check")
    options = parser.parse_args()
    size = "tiny" if options.tiny else "1b"
    if options.save_reference:
        save_reference(size, options.save_reference)
    elif options.check:
        check(options.check)
    else:
        run(size, options.compile)


if __name__ == "__main__":
    main()
