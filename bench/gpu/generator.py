"""python -m bench.gpu.generator export|time: hf.Generator on a GPU, beside transformers.

The model has the shape of Llama 3.2 1B and random weights. With no GPU it is tiny, runs on the CPU, and is not timed.
"""

import hashlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from support.cases import CACHE, ROOT, machine
from support.cases.export import find_cuda_home

from bench.gpu.timing import heading, measure, row
from bench.gpu.zoo import sized
from slimtensor import hf

DEVICE = sized("cuda", "cpu")
PROMPT, STEPS, CAPACITY = sized((512, 32, 2048), (8, 4, 32))


def model() -> Any:
    names = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads vocab_size"
    sizes = dict(zip(names.split(), sized((16, 2048, 8192, 32, 8, 32000), (1, 32, 64, 4, 2, 64)), strict=True))
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = transformers.LlamaConfig(**sizes, eos_token_id=None)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=sized(torch.float16, torch.float32)).eval()


def folder() -> Path:
    sources = [
        Path(__file__),
        *sorted(ROOT.glob("slimtensor/hf/*.py")),
        *sorted(ROOT.glob("slimtensor/_export/**/*.py")),
    ]
    key = hashlib.sha256("".join([machine(), *(path.read_text() for path in sources)]).encode()).hexdigest()
    made: Path = CACHE / f"generator-{key[:12]}"
    if not (made / "model.pt2").exists():
        find_cuda_home()
        hf.export(model(), made, capacity=CAPACITY, cpu="native")
    return made


def ours(generator: hf.Generator, ids: Any, count: int) -> list[int]:
    generator.reset()
    return list(generator.generate(ids.numpy(), max_new_tokens=count, temperature=0))


def eager(module: Any, ids: Any, count: int) -> list[int]:
    cache, reply = transformers.DynamicCache(), []
    for _ in range(count):
        ids = module(ids.to(DEVICE), cache=cache, use_cache=True, logits_to_keep=1).logits[:, -1].argmax(-1, True)
        reply.append(int(ids))
    return reply


def together(generator: hf.Generator, ids: Any, count: int) -> list[int]:
    return generator.generate_all([ids.numpy()] * 8, max_new_tokens=count, temperature=0)[-1]


def time() -> None:
    path, module = folder(), model()
    ids = torch.randint(module.config.vocab_size, (1, PROMPT))
    replies: dict[str, Callable[[int], list[int]]] = {
        "slimtensor": partial(ours, hf.Generator(path), ids),
        "slimtensor, eight at once": partial(together, hf.Generator(path), ids),
        "transformers": partial(eager, module, ids),
    }
    if torch.cuda.is_available():
        replies["slimtensor, no graph"] = partial(ours, hf.Generator(path, cuda_graphs=False), ids)
    for label, reply in replies.items():  # random weights have near ties, so another token is judged by its logit
        tokens = torch.tensor([[reply(STEPS) for _ in range(3)][-1]], device=DEVICE)
        logits = module(torch.cat([ids.to(DEVICE), tokens[:, :-1]], 1)).logits[0, -STEPS:].float()
        loss = (logits.amax(-1) - logits.gather(-1, tokens.T)[:, 0]).max() / logits.std()
        if not loss < 0.05:
            sys.exit(f"{label} chose a token whose logit is {loss:.2f} standard deviations below transformers' best")
    print("All choose transformers' tokens, but for near ties.\n")
    if torch.cuda.is_available():
        first, whole = (
            measure({label: partial(reply, count) for label, reply in replies.items()}, torch.cuda.synchronize, 1)
            for count in (1, 1 + STEPS)
        )
        steps = {label: (whole[label] - first[label]) / STEPS for label in replies}
        heading("Runtime", f"A prompt of {PROMPT}, µs", "Speed-up on eager", "A step, µs", "Speed-up on eager")
        for label in replies:
            cells = [(f"{t[label] * 1e6:.0f}", f"{t['transformers'] / t[label]:.2f}×") for t in (first, steps)]
            row(label, *cells[0], *cells[1])


if __name__ == "__main__":
    with torch.no_grad():
        {"export": folder, "time": time}[sys.argv[1]]()
