"""The benchmarks' models. `python -m bench.zoo FOLDER/NAME.pt2` or `.onnx` exports one, a package with its inputs."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from torch import nn
from torch.export import Dim

import slimtensor
from bench.detector import Detector
from bench.packages import OPTIMIZED, SMOLLM2


@dataclass
class Case:
    module: nn.Module
    inputs: tuple[torch.Tensor, ...]
    dynamic_shapes: Any = None
    strict: bool = False
    freezing: bool = False


class Call(nn.Module):
    """Calls a Hugging Face model with the inputs as keywords, and returns one field of its result."""

    def __init__(self, model: nn.Module, keywords: list[str], field: str | None, **fixed: object) -> None:
        super().__init__()
        self.model, self.keywords, self.field, self.fixed = model, keywords, field, fixed

    def forward(self, *inputs: torch.Tensor) -> Any:
        result = self.model(**{key: inputs[i] for i, key in enumerate(self.keywords)}, **self.fixed)
        return result if self.field is None else getattr(result, self.field)


def pretrained(kind: str, name: str) -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def tokens(*shape: int) -> torch.Tensor:
    return torch.randint(1000, 20000, shape)


def mlp() -> Case:
    return Case(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)), (torch.randn(8, 16),))


class Embedder(torch.nn.Module):
    """Gives a vector for each token, and their mean as a unit vector for each sentence."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2", dtype=torch.float32
        )

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        weight = mask.unsqueeze(-1).float()
        return hidden, torch.nn.functional.normalize((hidden * weight).sum(1) / weight.sum(1).clamp(min=1e-9))


def minilm() -> Case:
    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[-1, -3:] = 0
    dims = {0: torch.export.Dim("batch", min=1, max=64), 1: torch.export.Dim("seq", min=2, max=512)}
    return Case(Embedder(), (tokens(2, 16), mask), (dims, dims))


def resnet50() -> Case:
    model = pretrained("ResNetForImageClassification", "microsoft/resnet-50")
    return Case(Call(model, ["pixel_values"], "logits"), (torch.randn(1, 3, 224, 224),))


def distilgpt2() -> Case:
    call = Call(pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"), ["input_ids"], "logits", use_cache=False)
    return Case(call, (tokens(1, 8),), (({1: Dim("seq", min=2, max=1023)},),))


def whisper_tiny_encoder() -> Case:
    model = pretrained("WhisperModel", "openai/whisper-tiny").encoder
    return Case(Call(model, ["input_features"], "last_hidden_state"), (torch.randn(1, 80, 3000),))


def bert_base() -> Case:
    """The models from here to resnet18 have random weights, which the time does not depend on."""
    model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    mask = torch.ones(2, 128, dtype=torch.int64)
    return Case(Call(model, ["input_ids", "attention_mask"], "last_hidden_state"), (tokens(2, 128), mask))


def vit() -> Case:
    sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}  # ViT-S/16
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, num_labels=1000))
    return Case(Call(model, ["pixel_values"], "logits"), (torch.randn(1, 3, 224, 224),))


def _calibrated(module: nn.Module, image: torch.Tensor) -> Case:
    """With the statistics of the example in its batch norms, so that values keep their size from layer to layer."""
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1
    with torch.no_grad():
        module.train()(image)
    return Case(module, (image,))


def mobilenet_v2() -> Case:
    return _calibrated(torchvision.models.mobilenet_v2(), torch.randn(1, 3, 224, 224))


def detector() -> Case:
    return _calibrated(Detector(), torch.randn(1, 3, 640, 640))


def resnet18() -> Case:
    return _calibrated(torchvision.models.resnet18(), torch.randn(4, 3, 160, 160))


def distilbert() -> Case:
    model, mask = pretrained("AutoModel", "distilbert/distilbert-base-uncased"), torch.ones(1, 384, dtype=torch.int64)
    return Case(Call(model, ["input_ids", "attention_mask"], "last_hidden_state"), (tokens(1, 384), mask))


def smollm2_static_cache() -> Case:
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    model = pretrained("AutoModelForCausalLM", SMOLLM2)
    sizes = {"batch_size": 1, "max_cache_len": 64}
    model.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config=sizes
    )
    call = Call(TorchExportableModuleWithStaticCache(model, **sizes), ["input_ids", "cache_position"], None)
    # Non-strict export turns the cache into constants, which Inductor refuses to change.
    return Case(call, (tokens(1, 1), torch.tensor([0])), strict=True)


def minilm_bfloat16() -> Case:
    case = minilm()
    return replace(case, module=case.module.bfloat16())


def minilm_frozen() -> Case:
    return replace(minilm(), freezing=True)


def resnet50_frozen() -> Case:
    return replace(resnet50(), freezing=True)


def _pt2e(case: Case) -> Case:
    """Static int8 for x86, calibrated on the example."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    with torch.no_grad():
        module = torch.export.export(case.module.eval(), case.inputs).module()
        module.graph.eliminate_dead_code()  # on which the quantizer fails
        observed = prepare_pt2e(module, quantizer)
        observed(*case.inputs)
        return Case(convert_pt2e(observed), case.inputs, freezing=True)


def minilm_pt2e() -> Case:
    return _pt2e(minilm())


def resnet50_pt2e() -> Case:
    return _pt2e(resnet50())


def export(target: Path) -> None:
    torch.manual_seed(0)
    case: Case = globals()[target.stem.removesuffix(OPTIMIZED)]()
    partial = target.with_suffix(f".partial{target.suffix}")
    with torch.no_grad():
        module = case.module if isinstance(case.module, torch.fx.GraphModule) else case.module.eval()
        program = torch.export.export(module, case.inputs, dynamic_shapes=case.dynamic_shapes, strict=case.strict)
        if target.suffix == ".onnx":
            torch.onnx.export(program, f=str(partial), external_data=False, verbose=False)
        else:
            arrays: dict[str, Any] = {f"model.0.in{i}": tensor.numpy() for i, tensor in enumerate(case.inputs)}
            np.savez(target.with_suffix(".npz"), **arrays)
            if target.stem.endswith(OPTIMIZED):
                slimtensor.export(program, None, partial)
            else:
                configs = {"freezing": case.freezing}
                torch._inductor.aoti_compile_and_package(program, package_path=str(partial), inductor_configs=configs)
    partial.rename(target)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
