"""Print how far Hugging Face's models are from the lab's own, on checkpoints that the lab saved."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from specwatch.serving.lab.padding import pad_target
from specwatch.serving.lab.router_noise import perturb
from specwatch.serving.lab.training.checkpoints import save_target
from specwatch.serving.lab.training.target import Target

folder = Path(sys.argv[1])
torch.manual_seed(0)
torch.set_grad_enabled(False)
(folder / "tokenizer").mkdir()
tokens = torch.randint(50, (2, 40))
errors = {}
for kind in ("dense", "moe"):
    target = Target(vocab=50, width=128, depth=2, sparse=kind == "moe")
    for weight in target.parameters():
        weight.copy_((weight + 0.1 * torch.randn_like(weight)).bfloat16())
    save_target(target, folder / kind, folder / "tokenizer")
    pad_target(folder / kind, folder / f"{kind}-padded", parameters=1e6)
    ours = target(tokens).logits
    for name in (f"{kind}-padded", kind):
        theirs = AutoModelForCausalLM.from_pretrained(folder / name, dtype=torch.float32)
        errors[name] = (theirs(tokens).logits - ours).abs().max().item()

noisy = []
for level in (0, 0.5):
    routers = perturb(theirs.named_parameters(), level)
    noisy.append((routers, (theirs(tokens).logits - ours).abs().max().item()))
print(json.dumps({"errors": errors, "noisy": noisy}))
