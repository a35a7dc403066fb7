# mypy: allow-subclassing-any
"""The targets: a dense Llama or a Qwen3-MoE, with weights named as Hugging Face names them."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from specwatch.serving.lab.training.device import DTYPE, compiled
from specwatch.serving.lab.training.experts import Experts
from specwatch.serving.lab.training.layers import Attention, Linear, Mlp, Norm, rotation_from


class Output(NamedTuple):
    logits: Tensor
    tapped: list[Tensor]
    """The three hidden states that a head reads."""
    imbalance: Tensor
    """Of the routing, as a mean over the layers. A dense target's is 0."""


class Layer(nn.Module):
    def __init__(self, width: int, sparse: bool) -> None:
        super().__init__()
        self.input_layernorm = Norm(width)
        self.self_attn = Attention(width, width, normed=sparse)
        self.post_attention_layernorm = Norm(width)
        self.mlp = Experts(width) if sparse else Mlp(width)

    # All layers share one compiled graph, which takes seconds where the whole model takes minutes.
    @compiled
    def forward(self, x: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor | None]:
        heads = self.self_attn.split_heads(self.input_layernorm(x), rotation)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.self_attn.merge_heads(attended)
        result = self.mlp(self.post_attention_layernorm(x))
        change, imbalance = result if isinstance(self.mlp, Experts) else (result, None)
        return x + change, imbalance


class Target(nn.Module):
    def __init__(self, vocab: int, width: int, depth: int, sparse: bool = False) -> None:
        super().__init__()
        self.sparse = sparse
        self.embed_tokens = nn.Embedding(vocab, width)
        nn.init.normal_(self.embed_tokens.weight, std=0.5)
        self.layers = nn.ModuleList(Layer(width, sparse) for _ in range(depth))
        self.norm = Norm(width)
        self.lm_head = Linear(width, vocab)
        # The layers whose input vLLM hands to an EAGLE-3 head that names none.
        self.tapped_layers = (2, depth // 2, depth - 3)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embed_tokens(tokens).to(DTYPE)

    def forward(self, tokens: Tensor) -> Output:
        x, rotation = self.embed(tokens), rotation_from(0, tokens)
        tapped, total = [], rotation.new_zeros(())
        for index, layer in enumerate(self.layers):
            if index in self.tapped_layers:
                tapped.append(x)
            x, imbalance = layer(x, rotation)
            if imbalance is not None:
                total = total + imbalance
        return Output(self.lm_head(self.norm(x)), tapped, total / len(self.layers))


@compiled
def next_token_loss(logits: Tensor, next_tokens: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float().flatten(0, 1), next_tokens.flatten())
