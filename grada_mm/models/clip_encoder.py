"""Image-text encoders from open_clip, such as SigLIP 2 and CLIP."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from grada_mm.errors import GradaError
from grada_mm.models.backbones import Backbone
from grada_mm.models.classifier import Normalise
from grada_mm.models.encoders import HUB_PREFIX, LOCAL_PREFIX, Encoder
from grada_mm.models.patches import multiply_patches
from grada_mm.models.weights import loading_weights
from grada_mm.registry import MODELS


class _WithMeanPatch(nn.Module):
    """The embedding, followed by the mean patch token that enters `block`. The second part has unit length."""

    def __init__(self, visual: nn.Module, block: nn.Module, prefix_token_count: int) -> None:
        super().__init__()
        self.visual, self._register_hook, self._first_patch = (
            visual,
            block.register_forward_pre_hook,
            prefix_token_count,
        )

    def forward(self, images: Tensor) -> Tensor:
        inputs = []
        with self._register_hook(lambda _, arguments: inputs.append(arguments[0])):
            embedding = self.visual(images)
        patches = inputs[0][:, self._first_patch :].float()
        mean = F.layer_norm(patches, patches.shape[-1:]).mean(1)
        return torch.cat([embedding.float(), F.normalize(mean)], 1)


@MODELS.register_module()
@dataclass
class CLIPEncoder(Encoder):
    """An open_clip model, by `hf-hub:REPOSITORY` or `local-dir:DIRECTORY`. A local `pretrained` is such a directory.

    Args:
        patches: For a ViT, also use its mean patch token at three quarters of its depth. It encodes textures that
            captions do not mention.
    """

    relative_cost: ClassVar[int] = 2

    patches: bool = False

    def network(self) -> nn.Module:
        from grada_mm.models.clip_shortcuts import shorten_image_tower

        visual = self._model.visual
        shorten_image_tower(visual)
        multiply_patches(visual)
        normalise = Normalise(self.input_size, visual.preprocess_cfg['mean'], visual.preprocess_cfg['std'])
        return nn.Sequential(normalise, self._add_mean_patch(visual) if self.patches else visual)

    def normalize_features(self, features: Tensor) -> Tensor:
        width = self._config['embed_dim']
        return F.normalize(torch.cat([F.normalize(features[:, :width]), features[:, width:]], 1))

    @property
    def has_text_encoder(self) -> bool:
        return True

    def encode_text(self, texts: Sequence[str]) -> Tensor:
        from grada_mm.models.clip_shortcuts import encode_tokens

        with torch.no_grad():
            return encode_tokens(self._model.cpu(), self._tokenizer(list(texts))).float()

    def list_backbones(self) -> dict[str, dict[str, Any]]:
        """An image tower is a student backbone if it is a timm model without a projection, as SigLIP's is."""
        vision = self._config['vision_cfg']
        if (vision.get('timm_pool'), vision.get('timm_proj')) != ('map', 'none'):
            return {}
        return {'attention': {'type': 'TimmBackbone', 'name': vision['timm_model_name'], 'pretrained': False}}

    def select_backbone_features(self, features: Tensor, pooling: str) -> Tensor:
        return features[:, : self._config['embed_dim']]

    def load_backbone_weights(self, backbone: Backbone) -> None:
        visual = self._model.visual
        if tuple(visual.preprocess_cfg['mean']) != backbone.mean or tuple(visual.preprocess_cfg['std']) != backbone.std:
            raise GradaError(f'{self.tag} cannot be the student: timm normalizes its input with another mean or std.')
        backbone.net.load_state_dict(visual.trunk.state_dict())

    def _add_mean_patch(self, visual: Any) -> nn.Module:
        from grada_mm.models.clip_shortcuts import is_plain_vit

        if is_plain_vit(visual):
            blocks, prefix_token_count = visual.transformer.resblocks, 1
        elif hasattr(getattr(visual, 'trunk', None), 'num_prefix_tokens'):
            blocks, prefix_token_count = visual.trunk.blocks, visual.trunk.num_prefix_tokens
        else:
            raise GradaError(f'patches=True needs a plain ViT, and {self.tag} has none. Set patches=False beside it.')
        return _WithMeanPatch(visual, blocks[3 * len(blocks) // 4], prefix_token_count)

    @property
    def _source(self) -> str:
        return f'{LOCAL_PREFIX}{self.pretrained}' if isinstance(self.pretrained, str) else self.name

    @cached_property
    def _config(self) -> dict[str, Any]:
        import open_clip

        if not self.pretrained or not self._source.startswith((HUB_PREFIX, LOCAL_PREFIX)):
            raise GradaError(f'CLIPEncoder needs trained weights: an hf-hub: name or a directory, not {self.tag}.')
        with loading_weights(self.name, self.pretrained):
            config: dict[str, Any] = open_clip.get_model_config(self._source)
            if 'remote_code' in str(config):
                raise GradaError('it asks to run code from its repository')
        return config

    @cached_property
    def _model(self) -> Any:
        import open_clip

        size = None if self._config['vision_cfg'].get('image_size') == self.input_size else self.input_size
        with loading_weights(self.name, self.pretrained), torch.random.fork_rng([]):
            return open_clip.create_model(self._source, require_pretrained=True, force_image_size=size).eval()

    @cached_property
    def _tokenizer(self) -> Callable[[list[str]], Tensor]:
        """open_clip loads a Hugging Face tokenizer through transformers, which `tokenizers` makes unnecessary."""
        import open_clip
        import tokenizers

        config = self._config['text_cfg']
        with loading_weights(self.name, self.pretrained):
            if 'hf_tokenizer_name' not in config or 'hf_model_name' in config:
                return open_clip.get_tokenizer(self._source)  # type: ignore[no-any-return]
            tokenizer = tokenizers.Tokenizer.from_file(self._locate_file('tokenizer.json')).compile()
            pad_token = json.loads(self._locate_file('tokenizer_config.json').read_bytes())['pad_token']
            (pad_id,) = tokenizer.encode(pad_token, add_special_tokens=False).ids
        clean = open_clip.tokenizer.get_clean_fn(config.get('tokenizer_kwargs', {}).get('clean', 'whitespace'))
        padding = tokenizers.Padding(length=config['context_length'], pad_id=pad_id)
        truncation = tokenizers.Truncation(config['context_length'])

        def tokenize(texts: list[str]) -> Tensor:
            encodings = tokenizer.encode_batch(list(map(clean, texts)), padding=padding, truncation=truncation)
            return torch.tensor([encoding.ids for encoding in encodings])

        return tokenize

    def _locate_file(self, name: str) -> Path:
        if self._source.startswith(LOCAL_PREFIX):
            return Path(self._source.removeprefix(LOCAL_PREFIX), name)
        return Path(hf_hub_download(self._source.removeprefix(HUB_PREFIX), name))
