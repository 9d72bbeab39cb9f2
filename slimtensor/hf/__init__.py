"""Models from transformers: export() where torch is, and Generator where it is not."""

from slimtensor.hf._whisper import Segment
from slimtensor.hf.exporting import export
from slimtensor.hf.generator import Generator

__all__ = ["Generator", "Segment", "export"]
