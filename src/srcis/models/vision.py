"""A vision transformer from pixels to features: transformers' own blocks, without the work that features don't need."""

from typing import Any

import torch
from torch import Tensor, nn

from srcis.models.record import ImageRecord


class Vision(nn.Module):
    """(B, size, size, 3) uint8 pixels to (B, 2, width) features."""

    def __init__(self, model: Any, record: ImageRecord) -> None:
        super().__init__()
        self.model, self.patch_layer = model, record.patch_layer
        self.mean = nn.Buffer(torch.tensor(record.preprocessing.mean) * 255)
        self.std = nn.Buffer(torch.tensor(record.preprocessing.std) * 255)
        config, size = model.config, record.preprocessing.size
        self.has_class_token = not hasattr(model, "post_layernorm")
        self.first_patch = self.has_class_token + getattr(config, "num_register_tokens", 0)
        self._blocks = next(name for name, part in model.named_modules() if isinstance(part, nn.ModuleList))
        depth, patches = config.num_hidden_layers, (size // config.patch_size) ** 2
        if config.model_type.startswith("dinov2"):  # It would fit its table of positions to every image anew.
            table = model.embeddings.interpolate_pos_encoding(
                torch.empty(1, 1 + patches, config.hidden_size), size, size
            )
            model.embeddings.position_embeddings = nn.Parameter(table, requires_grad=False)
        if self.has_class_token and self.patch_layer < depth:
            # Only the class token is read from the last block, so three quarters of its work can be skipped.
            for kind in (".o_proj", ".mlp"):
                last = [module for name, module in model.named_modules() if name.endswith(kind)][-1]
                last.register_forward_pre_hook(_class_token_only)

    def forward(self, pixels: Tensor) -> Tensor:
        model = self.model
        norm = model.layernorm if self.has_class_token else model.post_layernorm
        values = ((pixels - self.mean) / self.std).permute(0, 3, 1, 2).to(norm.weight.dtype).contiguous()
        tokens = model.embeddings(values)
        for index, block in enumerate(model.get_submodule(self._blocks), 1):
            tokens = block(tokens, None)
            if index == self.patch_layer:
                patches = norm(tokens[:, self.first_patch :]).mean(1, dtype=torch.float32)
        if self.has_class_token:
            summary = norm(tokens[:, 0])
        else:
            summary = model.head(norm(tokens)) if model.use_head else norm(tokens).mean(1)
        return torch.stack([summary.float(), patches], dim=1)


def _class_token_only(module: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0][:, :1],) if inputs[0].ndim == 3 else inputs  # Under LoRA, a layer gets plain rows.
