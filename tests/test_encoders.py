"""Encoders: SigLIP's layout with tiny random weights, and the names that `--encoder` takes."""

import json

import open_clip
import pytest
import timm
import torch
from helpers import predicts_as_recorded, python_blocks, tiny_train
from timm.models import register_model
from timm.models.vision_transformer import _create_vision_transformer

from grada_mm.models.encoder_lookup import make_encoder_config
from grada_mm.registry import MODELS

VOCABULARY = ['<pad>', '<unk>', 'a', 'photo', 'of', 'ant', 'bee', 'cat']


@register_model
def tiny_siglip(pretrained=False, **arguments):
    sizes = {'img_size': 32, 'patch_size': 16, 'embed_dim': 16, 'depth': 2, 'num_heads': 2}
    defaults = sizes | {'class_token': False, 'global_pool': 'map'}
    return _create_vision_transformer('test_vit', pretrained, **defaults | arguments)


@pytest.fixture(scope='module')
def siglip(tmp_path_factory):
    directory = tmp_path_factory.mktemp('siglip')
    vision = {'image_size': 32, 'timm_model_name': 'tiny_siglip', 'timm_pool': 'map', 'timm_proj': 'none'}
    text = {'context_length': 6, 'vocab_size': 8, 'width': 16, 'heads': 1, 'layers': 1, 'no_causal_mask': True}
    text |= {'pool_type': 'last', 'hf_tokenizer_name': 'tiny', 'tokenizer_kwargs': {'clean': 'canonicalize'}}
    config = {'embed_dim': 16, 'vision_cfg': vision, 'text_cfg': text}
    torch.manual_seed(0)
    torch.save(open_clip.CustomTextCLIP(**config).state_dict(), directory / 'open_clip_pytorch_model.bin')
    words = {'type': 'WordLevel', 'vocab': {word: index for index, word in enumerate(VOCABULARY)}, 'unk_token': '<unk>'}
    files = {
        'open_clip_config': {
            'model_cfg': config | {'custom_text': True},
            'preprocess_cfg': {'mean': [0.5] * 3, 'std': [0.5] * 3},
        },
        'tokenizer': {
            'version': '1.0',
            'added_tokens': [],
            'pre_tokenizer': {'type': 'WhitespaceSplit'},
            'model': words,
        },
        'tokenizer_config': {'pad_token': '<pad>'},
    }
    for name, content in files.items():
        (directory / f'{name}.json').write_text(json.dumps(content))
    return make_encoder_config(str(directory)) | {'input_size': 32}


def test_text_is_cleaned_padded_and_truncated_as_siglip_expects(siglip):
    reference = open_clip.create_model(siglip['name']).eval()
    expected = reference.encode_text(torch.tensor([[2, 7, 0, 0, 0, 0], [2, 3, 4, 2, 6, 1]]), normalize=True)
    torch.testing.assert_close(MODELS.build(siglip).encode_text(['A cat.', 'a photo of a bee in a hive']), expected)


@pytest.mark.parametrize('patches', [False, True])
def test_siglips_image_tower_is_a_student_that_needs_no_encoder(patches, siglip, data, tmp_path):
    (backbone,) = MODELS.build(siglip).list_backbones().values()
    options = {'model.encoders.clip': siglip | {'patches': patches}, 'model.frozen': 'clip', 'model.tuning': None}
    options |= {'model.student.backbone': backbone, 'train_dataloader.resize': 32, 'train_cfg.episodes': 1}
    run = tiny_train('grada_plus', tmp_path, data, options)
    assert run.results()['weights']['student'] == siglip['name'] and predicts_as_recorded(run)


def test_a_timm_directory_is_an_encoder_at_another_input_size(tmp_path):
    network = timm.create_model('test_vit', num_classes=0).eval()
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    config = make_encoder_config(str(tmp_path))
    with torch.no_grad():
        assert MODELS.build(config).network().eval()(torch.zeros(2, 3, 224, 224)).shape == (2, 64)
        published = MODELS.build(config | {'input_size': 160}).network().eval()
        images = 255 * torch.rand(2, 3, 160, 160)
        torch.testing.assert_close(published(images), network(images / 127.5 - 1), atol=1e-4, rtol=0)


def test_the_docs_example_of_an_encoder_runs(data, tmp_path, monkeypatch):
    (tmp_path / 'histograms.py').write_text(python_blocks('encoders.md')[0])
    monkeypatch.syspath_prepend(tmp_path)
    __import__('histograms')
    options = {'model.encoders': {'own': make_encoder_config('ColorHistogram')}, 'model.tuning': None}
    assert tiny_train('grada_plus', tmp_path / 'run', data, options).results()['teacher_accuracy'] > 90
