"""The models, with published weights and real inputs. Each function's name is a model's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import nn
from torch.export import Dim

from bench.harness import corpus
from bench.models.detector import Detector

Inputs = tuple[torch.Tensor, ...]
Source = Callable[[bool, np.random.Generator], Inputs]  # draws one input, to calibrate with or to measure on
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Case(NamedTuple):
    module: nn.Module
    source: Source
    dynamic_shapes: Any = None

    def samples(self, count: int, calibrating: bool = False) -> list[Inputs]:
        random = np.random.default_rng(0)
        return [self.source(calibrating, random) for _ in range(count)]


def text(name: str, batch: int, length: int, masked: bool = True) -> Source:
    """Each row is filled with paragraphs, so that none of it is padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def draw(calibrating: bool, random: np.random.Generator) -> Inputs:
        rows = [" ".join(row) for row in random.choice(corpus.paragraphs(calibrating), (batch, 32))]
        ids = torch.tensor(tokenizer(rows, truncation=True, max_length=length).input_ids)
        return (ids, torch.ones_like(ids)) if masked else (ids,)

    return draw


def images(batch: int, size: int, mean: tuple[float, ...] = (0,), deviation: tuple[float, ...] = (1,)) -> Source:
    def draw(calibrating: bool, random: np.random.Generator) -> Inputs:
        pixels = torch.from_numpy(np.stack([corpus.photograph(size, calibrating, random) for _ in range(batch)]))
        return ((pixels - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(deviation).view(-1, 1, 1),)

    return draw


def speech(calibrating: bool, random: np.random.Generator) -> Inputs:
    parts = corpus.utterances(calibrating)
    samples = np.concatenate([parts[index] for index in random.permutation(len(parts))])
    features = transformers.WhisperFeatureExtractor()(samples, sampling_rate=corpus.RATE, return_tensors="pt")
    return (features.input_features,)


class FirstResult(nn.Module):
    """Calls a model from transformers, and returns its logits or its last hidden state."""

    def __init__(self, model: nn.Module, **options: object) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(inputs[0], **({"attention_mask": inputs[1]} if inputs[1:] else {}), **self.options)[0]


class Embedder(nn.Module):
    """Gives a vector for each token, and their mean as a unit vector for each text."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        weight = mask.unsqueeze(-1).float()
        return hidden, nn.functional.normalize((hidden * weight).sum(1) / weight.sum(1).clamp(min=1e-9))


def pretrained(name: str, kind: str = "AutoModel", **options: object) -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32, **options).eval()


def from_timm(name: str, batch: int, size: int) -> Case:
    import timm

    model = timm.create_model(name, pretrained=True)
    return Case(model, images(batch, size, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))


def minilm() -> Case:
    name, dims = "sentence-transformers/all-MiniLM-L6-v2", {0: Dim("batch", max=64), 1: Dim("seq", min=2, max=512)}
    return Case(Embedder(pretrained(name, add_pooling_layer=False)), text(name, 2, 16), (dims, dims))


def bert_base() -> Case:
    name = "google-bert/bert-base-uncased"
    return Case(FirstResult(pretrained(name, add_pooling_layer=False)), text(name, 2, 128))


def distilbert() -> Case:
    name = "distilbert/distilbert-base-uncased"
    return Case(FirstResult(pretrained(name)), text(name, 1, 384))


def distilgpt2() -> Case:
    name = "distilbert/distilgpt2"
    model = FirstResult(pretrained(name, "AutoModelForCausalLM"), use_cache=False)
    return Case(model, text(name, 1, 8, masked=False), (({1: Dim("seq", min=2, max=1023)},),))


def whisper_tiny_encoder() -> Case:
    return Case(FirstResult(pretrained("openai/whisper-tiny").encoder), speech)


def vit() -> Case:
    return from_timm("vit_small_patch16_224.augreg_in21k_ft_in1k", 1, 224)


def resnet50() -> Case:
    model = pretrained("microsoft/resnet-50", "AutoModelForImageClassification")
    return Case(FirstResult(model), images(1, 224, *IMAGENET))


def resnet18() -> Case:
    return from_timm("resnet18.a1_in1k", 4, 160)


def mobilenet_v2() -> Case:
    return from_timm("mobilenetv2_100.ra_in1k", 1, 224)


def detector() -> Case:
    """Random weights. Its batch norms get the statistics of photographs, so that values keep their size."""
    case = Case(Detector(), images(1, 640))
    for part in case.module.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1
    case.module(torch.cat([image for (image,) in case.samples(4, calibrating=True)]))
    return case


def mlp() -> Case:
    """So small that a call's time is its overhead."""
    return Case(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)), lambda *_: (torch.randn(8, 16),))
