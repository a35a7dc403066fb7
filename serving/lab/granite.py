# mypy: allow-subclassing-any
"""Lets a vLLM whose Granite MoE hands out no hidden states, such as 0.26, run an EAGLE-3 head.

The layers and their arithmetic stay vLLM's own. A vLLM that has the support is left alone.
"""

from torch import Tensor
from vllm.model_executor.models import granitemoe
from vllm.model_executor.models.interfaces import EagleModelMixin, SupportsEagle3
from vllm.sequence import IntermediateTensors


class TappedLayers(granitemoe.GraniteMoeModel, EagleModelMixin):
    """For one GPU and token ids, which is all that the lab needs."""

    def forward(
        self,
        input_ids: Tensor | None,
        positions: Tensor,
        intermediate_tensors: IntermediateTensors | None,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, list[Tensor]]:
        hidden = self.embed_input_ids(input_ids) * self.embedding_multiplier
        tapped = []
        for number, layer in enumerate(self.layers):
            if number in self.aux_hidden_state_layers:
                tapped.append(hidden)
            hidden = layer(positions, hidden)
        return (self.norm(hidden), tapped) if tapped else self.norm(hidden)


def add_eagle3_to_granite() -> None:
    model = granitemoe.GraniteMoeForCausalLM
    if SupportsEagle3 not in model.__mro__:
        granitemoe.GraniteMoeModel = TappedLayers
        model.__bases__ += (SupportsEagle3,)
