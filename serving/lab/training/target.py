# mypy: allow-subclassing-any
"""The target: a dense Llama, with its weights named as Hugging Face names them."""

from torch import Tensor, nn
from torch.nn import functional

from specwatch.serving.lab.training.device import DTYPE, compiled
from specwatch.serving.lab.training.layers import Attention, Linear, Mlp, Norm, rotation_from


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_layernorm = Norm(width)
        self.self_attn = Attention(width, width)
        self.post_attention_layernorm = Norm(width)
        self.mlp = Mlp(width)

    # All layers share one compiled graph, which takes seconds where the whole model takes minutes.
    @compiled
    def forward(self, x: Tensor, rotation: Tensor) -> Tensor:
        heads = self.self_attn.split_heads(self.input_layernorm(x), rotation)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.self_attn.merge_heads(attended)
        return x + self.mlp(self.post_attention_layernorm(x))


class Target(nn.Module):
    def __init__(self, vocab: int, width: int, depth: int) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(vocab, width)
        nn.init.normal_(self.embed_tokens.weight, std=0.5)
        self.layers = nn.ModuleList(Layer(width) for _ in range(depth))
        self.norm = Norm(width)
        self.lm_head = Linear(width, vocab)
        # The layers whose input vLLM hands to an EAGLE-3 head that names none.
        self.tapped_layers = (2, depth // 2, depth - 3)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embed_tokens(tokens).to(DTYPE)

    def forward(self, tokens: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits and the three tapped hidden states."""
        x, rotation = self.embed(tokens), rotation_from(0, tokens)
        tapped = []
        for index, layer in enumerate(self.layers):
            if index in self.tapped_layers:
                tapped.append(x)
            x = layer(x, rotation)
        return self.lm_head(self.norm(x)), tapped


@compiled
def next_token_loss(logits: Tensor, next_tokens: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float().flatten(0, 1), next_tokens.flatten())
