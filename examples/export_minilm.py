"""Export a sentence embedder to a .pt2 package: `python export_minilm.py FOLDER`. Needs torch and transformers.

Nothing here is particular to slimtensor: this is PyTorch's ordinary way to compile a model ahead of time.
"""

import sys
import warnings
from pathlib import Path

import torch
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
DIMS = {0: torch.export.Dim("batch", min=1, max=64), 1: torch.export.Dim("seq", min=2, max=512)}
DYNAMIC_SHAPES = (DIMS, DIMS)


class Embedder(torch.nn.Module):
    """Gives a vector for each token, and their mean as a unit vector for each sentence."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(NAME, dtype=torch.float32)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        weight = mask.unsqueeze(-1).float()
        return hidden, torch.nn.functional.normalize((hidden * weight).sum(1) / weight.sum(1).clamp(min=1e-9))


def main(folder: Path) -> None:
    warnings.simplefilter("ignore", FutureWarning)  # torch's use of its own deprecated functions
    print(f"Fetching {NAME} (90 MB)", flush=True)
    try:
        tokenizer, model = transformers.AutoTokenizer.from_pretrained(NAME), Embedder().eval()
    except OSError as error:
        sys.exit(f"Could not fetch {NAME}. The first run needs to reach huggingface.co.\n{error}")
    tokenizer.save_pretrained(folder)

    print("Compiling it with AOTInductor (about a minute)", flush=True)
    example = tokenizer(["An example fixes the dtypes and ranks.", "Sizes vary."], padding=True, return_tensors="pt")
    partial = folder / "partial.pt2"
    with torch.no_grad():
        inputs = example["input_ids"], example["attention_mask"]
        program = torch.export.export(model, inputs, dynamic_shapes=DYNAMIC_SHAPES)
        torch._inductor.aoti_compile_and_package(program, package_path=str(partial))
    print("Wrote", partial.replace(folder / "minilm.pt2"))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
