"""Print how far Hugging Face's Llama is from the lab's own, on a checkpoint that the lab saved."""

import json
import sys
from pathlib import Path

import torch
from transformers import LlamaForCausalLM

from specwatch.serving.lab.padding import pad_target
from specwatch.serving.lab.training.checkpoints import save_target
from specwatch.serving.lab.training.target import Target

folder = Path(sys.argv[1])
torch.manual_seed(0)
torch.set_grad_enabled(False)
target = Target(vocab=50, width=128, depth=2)
for weight in target.parameters():
    weight.copy_((weight + 0.1 * torch.randn_like(weight)).bfloat16())
(folder / "tokenizer").mkdir()
save_target(target, folder / "small", folder / "tokenizer")
pad_target(folder / "small", folder / "padded", parameters=1e6)

tokens = torch.randint(50, (2, 40))
errors = {}
for name in ("small", "padded"):
    theirs = LlamaForCausalLM.from_pretrained(folder / name, dtype=torch.float32)
    errors[name] = (theirs(tokens).logits - target(tokens)[0]).abs().max().item()
print(json.dumps(errors))
