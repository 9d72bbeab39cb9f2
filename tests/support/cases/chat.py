"""Small transformers models with random weights, and a Llama as hf.export() adapts it."""

import torch

from support.cases import Case, case

SIZES = {"hidden_size": 96, "intermediate_size": 128, "num_attention_heads": 6, "num_key_value_heads": 2}
SIZES |= {"vocab_size": 300, "num_hidden_layers": 2, "initializer_range": 0.2}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}


def small(kind, **settings):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **{**SIZES, **TOKENS, **settings})
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def conversation(device):
    from slimtensor.hf._programs import causal

    with torch.no_grad():
        module, args, dynamic = causal(small("llama"), 96)
    metadata = {"task": "text-generation", "capacity": 96, "vocabulary": 300}
    return Case(module, args, device=device, record={"dynamic_shapes": dynamic, "metadata": metadata})


@case
def on_cpu():
    return conversation("cpu")


@case
def on_cuda():
    return conversation("cuda")
