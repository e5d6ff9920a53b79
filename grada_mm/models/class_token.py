"""A ViT's pooled features, without the work on other tokens that its last block would throw away."""

from typing import Any

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


def reads_class_token(net: Any) -> bool:
    """Whether a ClassTokenBlock in the last place leaves this network's output as it is."""
    if type(net) is not VisionTransformer or net.global_pool != 'token' or net.attn_pool is not None:
        return False
    block: Any = net.blocks[-1]
    if type(block) is not Block or type(block.attn) is not Attention or block.attn.attn_drop.p:
        return False
    acting = {name for name, part in block.attn.named_children() if not isinstance(part, nn.Identity | nn.Dropout)}
    return acting == {'qkv', 'proj'}


def _attend(attention: Any, tokens: Tensor) -> Tensor:
    """Attention from the first token alone. With one query, keys and values need not be computed for each token:

    q·(K x) = (Kᵀ q)·x, and Σ a (V x) = V (Σ a x). A key's bias shifts all scores alike, and so cancels.
    """
    heads = (3, attention.num_heads, -1)
    to_query, to_key, to_value = attention.qkv.weight.unflatten(0, heads)
    bias = (0, 0, 0) if attention.qkv.bias is None else attention.qkv.bias.unflatten(0, heads)
    query = torch.einsum('bc,hdc->bhd', tokens[:, 0], to_query) + bias[0]
    probe = torch.einsum('bhd,hdc->bhc', query * attention.scale, to_key)
    mixed = (probe @ tokens.mT).softmax(-1) @ tokens
    values = torch.einsum('bhc,hdc->bhd', mixed, to_value) + bias[2]
    return attention.proj_drop(attention.proj(values.flatten(1)[:, None]))


class ClassTokenBlock(Block):
    """Gives the first token alone."""

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        token = tokens[:, :1] + self.drop_path1(self.ls1(_attend(self.attn, self.norm1(tokens))))
        return token + self.drop_path2(self.ls2(self.mlp(self.norm2(token))))


def shorten_last_block(net: Any) -> None:
    """Its parameters, and so checkpoints, stay as they are."""
    if reads_class_token(net):
        net.blocks[-1].__class__ = ClassTokenBlock
