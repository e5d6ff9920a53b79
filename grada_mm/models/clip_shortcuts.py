"""The features of an open_clip model, without the work that it would throw away."""

from typing import Any

import torch
import torch.nn.functional as F
from open_clip import CLIP
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn

_GELU_SCALE = 1.702


class _InPlaceQuickGELU(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return F.silu(values.mul_(_GELU_SCALE), inplace=True).div_(_GELU_SCALE)


class _ClassTokenBlock(ResidualAttentionBlock):
    """Gives the first token alone."""

    def forward(self, tokens: Tensor, attn_mask: None = None) -> Tensor:
        normed = self.ln_1(tokens)
        token = tokens[:, :1] + self.ls_1(self.attention(normed[:, :1], normed, normed))
        return token + self.ls_2(self.mlp(self.ln_2(token)))


def is_plain_vit(visual: Any) -> bool:
    return type(visual) is VisionTransformer


def shorten_image_tower(visual: Any) -> None:
    """For inference alone. Any other tower than a plain ViT that reads its class token stays as it is."""
    if not is_plain_vit(visual) or visual.pool_type != 'tok' or visual.attn_pool is not None:
        return
    blocks = visual.transformer.resblocks
    for block in blocks:
        if isinstance(block.mlp.gelu, QuickGELU):
            block.mlp.gelu = _InPlaceQuickGELU()
    if type(blocks[-1]) is ResidualAttentionBlock:
        blocks[-1].__class__ = _ClassTokenBlock


def encode_tokens(model: Any, tokens: Tensor) -> Tensor:
    """Unit vectors. A causal tower reads its last token, so the padding after the longest text can be left out."""
    if type(model) is not CLIP or model.attn_mask is None or model.text_pool_type != 'argmax':
        return model.encode_text(tokens, normalize=True)
    length = int(tokens.argmax(1).max()) + 1
    cut = {'positional_embedding': model.positional_embedding[:length], 'attn_mask': model.attn_mask[:length, :length]}
    return torch.func.functional_call(model, cut, kwargs={'text': tokens[:, :length]})[1]
