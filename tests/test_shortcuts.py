"""Each faster route gives what the plain one does."""

import copy

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import hook, predicts_as_recorded, same_weights, tiny_train
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import Callback
from sklearn.neighbors import NearestNeighbors
from torch import nn

import grada_mm
from grada_mm.errors import Interrupted
from grada_mm.inference.onnx_winograd import with_winograd
from grada_mm.models.backbones import TimmBackbone
from grada_mm.models.class_token import ClassTokenBlock
from grada_mm.models.classifier import Classifier
from grada_mm.models.patches import PatchConv2d, multiply_patches
from grada_mm.models.winograd import WinogradConv2d, conv3x3, use_winograd
from grada_mm.ops.neighbors import NearestNeighborIndex
from grada_mm.registry import MODELS
from grada_mm.utils.hardware import Hardware


def with_gradients(outputs, inputs):
    direction = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).to(outputs.dtype)
    return outputs, *torch.autograd.grad(outputs, inputs, direction)


def relative_error(value, reference):
    return ((value - reference).norm() / reference.norm()).item()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    shape=st.tuples(st.sampled_from([1, 2, 3, 50, 401]), st.integers(1, 5), st.integers(1, 15), st.integers(1, 15)),
    filters=st.integers(1, 4),
    stride=st.sampled_from([1, 2]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_winograd_and_its_gradients_are_the_direct_sums(shape, filters, stride, layout):
    torch.manual_seed(0)
    inputs = [
        torch.randn(size, dtype=torch.float64).contiguous(memory_format=layout).requires_grad_()
        for size in (shape, (filters, shape[1], 3, 3))
    ]
    direct = with_gradients(F.conv2d(*inputs, stride=stride, padding=1), inputs)
    torch.testing.assert_close(with_gradients(conv3x3(*inputs, stride), inputs), direct)


def test_winograds_largest_tiles_round_little_in_fp32():
    torch.manual_seed(0)
    inputs = [torch.randn(4, 128, 14, 14).relu().requires_grad_(), torch.randn(64, 128, 3, 3, requires_grad=True)]
    exact = with_gradients(F.conv2d(*inputs, padding=1), inputs)
    assert max(map(relative_error, with_gradients(conv3x3(*inputs, 1), inputs), exact, strict=True)) < 1e-4


@pytest.mark.parametrize(
    ('options', 'switched'),
    [({}, True), ({'bias': False}, True), ({'stride': 2}, False), ({'padding': 1}, False), ({'groups': 3}, False)],
)
def test_patches_as_a_product_are_the_convolutions(options, switched):
    torch.manual_seed(0)
    layer, images = nn.Conv2d(3, 6, **{'kernel_size': (4, 3), 'stride': (4, 3)} | options), torch.randn(2, 3, 14, 9)
    expected = layer(images)
    multiply_patches(layer)
    assert isinstance(layer, PatchConv2d) == switched
    torch.testing.assert_close(layer(images), expected)


def test_winograd_has_second_derivatives_for_a_gradient_penalty():
    torch.manual_seed(0)
    inputs = [torch.randn(size, dtype=torch.float64, requires_grad=True) for size in ((1, 2, 5, 3), (2, 2, 3, 3))]
    assert torch.autograd.gradgradcheck(lambda images, weight: conv3x3(images, weight, 1), inputs)


@pytest.mark.parametrize(
    ('count', 'side', 'stride', 'limit'),
    [(4, 4, 1, 0.007), (4, 8, 2, 0.007), (4, 14, 1, 0.017), (48, 4, 1, 0.007), (41, 32, 1, 0.017)],
)
def test_winograds_rounding_in_bf16_is_small_and_does_not_shrink_the_result(count, side, stride, limit):
    torch.manual_seed(0)
    inputs = [torch.randn(count, 64, side, side).relu().requires_grad_(), torch.randn(64, 64, 3, 3, requires_grad=True)]
    exact = with_gradients(F.conv2d(*inputs, stride=stride, padding=1), inputs)
    rounded = with_gradients(conv3x3(*(tensor.bfloat16() for tensor in inputs), stride), inputs)
    for value, reference in zip(rounded, exact, strict=True):
        assert relative_error(value, reference) < limit
        assert ((value * reference).sum() / reference.square().sum()).item() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ('options', 'switched'),
    [
        ({}, True),
        ({'stride': 2, 'bias': False}, True),
        ({'stride': (1, 2)}, False),
        ({'padding': 0}, False),
        ({'dilation': 2}, False),
        ({'groups': 2}, False),
        ({'padding_mode': 'reflect'}, False),
        ({'kernel_size': 5}, False),
    ],
)
def test_a_layer_computes_the_same_whether_switched_or_not(options, switched):
    torch.manual_seed(0)
    plain, images = nn.Conv2d(128, 128, **{'kernel_size': 3, 'padding': 1} | options), torch.randn(2, 128, 7, 6)
    layer = copy.deepcopy(plain)
    use_winograd(layer)
    assert isinstance(layer, WinogradConv2d) == switched
    assert relative_error(layer(images), plain(images)) < 1e-5
    with torch.autocast('cpu', torch.bfloat16):
        assert layer(images).dtype == torch.bfloat16
    assert torch.equal(layer.eval()(images), plain(images))


@pytest.mark.parametrize(
    ('machine', 'options', 'used'),
    [
        ({'AVX512', 'bf16'}, {}, True),
        ({'AVX2'}, {}, True),
        ({'AVX512'}, {}, True),
        ({'AVX2', 'bf16'}, {'precision': 'bf16'}, False),
        ({'AVX512', 'bf16'}, {'winograd': False}, False),
        ({'AVX512', 'bf16'}, {'precision': 'fp32'}, False),
        ({'AVX512', 'bf16', 'AMX'}, {}, False),
        ({'AVX512', 'bf16', 'AMX'}, {'winograd': True}, True),
        ({'AVX2'}, {'precision': 'bf16'}, False),
        ({'SVE256'}, {}, False),
        ({'AVX2', 'cuda'}, {'winograd': True}, False),
    ],
)
def test_which_machines_use_winograd(machine, options, used, monkeypatch):
    monkeypatch.setattr(Hardware, 'device', torch.device('cuda' if 'cuda' in machine else 'cpu'))
    monkeypatch.setattr(torch.cpu, '_is_avx512_bf16_supported', lambda: 'bf16' in machine)
    monkeypatch.setattr(torch.cpu, '_is_amx_tile_supported', lambda: 'AMX' in machine)
    monkeypatch.setattr(torch.backends.cpu, 'get_cpu_capability', lambda: min(machine - {'AMX'}))
    assert Hardware(**options).uses_winograd == used


@pytest.mark.skipif(torch.cuda.is_available(), reason='a GPU trains by the direct sum')
def test_a_run_with_winograd_resumes_exactly_and_stores_a_plain_student(data, tmp_path):
    backbone = {'type': 'TimmBackbone', 'name': 'resnet10t', 'pretrained': False}
    options, kinds = {'model.student.backbone': backbone, 'train_cfg.episodes': 1, 'hardware.winograd': True}, set()
    Callback.function = lambda runner, batches: kinds.update(map(type, runner.model.modules()))
    whole = tiny_train('mcc', tmp_path / 'whole', data, options | hook('Callback'))
    with pytest.raises(Interrupted):
        tiny_train('mcc', tmp_path / 'cut', data, options | hook('Signal', step=1))
    resumed = tiny_train('mcc', tmp_path / 'cut', data, options, resume=True)
    assert WinogradConv2d in kinds and whole.results()['winograd']
    assert same_weights(whole.student, resumed.student)
    assert predicts_as_recorded(whole)


@pytest.mark.parametrize(
    ('name', 'options', 'shortened'),
    [
        ('vit_tiny_patch16_224', {}, True),
        ('vit_tiny_patch16_224', {'qkv_bias': False, 'pre_norm': True, 'dynamic_img_size': True}, True),
        ('vit_small_patch14_reg4_dinov2', {}, True),
        ('vit_tiny_patch16_224', {'global_pool': 'avg'}, False),
        ('vit_tiny_patch16_224', {'global_pool': 'map'}, False),
        ('vit_tiny_patch16_224', {'qk_norm': True}, False),
        ('vit_tiny_patch16_224', {'attn_drop_rate': 0.1}, False),
        ('deit_tiny_distilled_patch16_224', {}, False),
    ],
)
def test_a_vits_features_and_gradients_are_timms(name, options, shortened):
    torch.manual_seed(0)
    backbone = TimmBackbone(name, 48, pretrained=False, model_args={'depth': 2} | options).double().eval()
    for parameter in backbone.parameters():
        nn.init.normal_(parameter, std=0.2)  # timm starts biases at 0, which would hide a dropped one
    reference = timm.create_model(name, num_classes=0, img_size=48, depth=2, **options).double().eval()
    reference.load_state_dict(backbone.net.state_dict())
    images = torch.as_tensor(np.random.default_rng(0).normal(size=(3, 3, 48, 48)))
    ours, theirs = (with_gradients(net(images), list(net.parameters())) for net in (backbone, reference))
    assert isinstance(backbone.net.blocks[-1], ClassTokenBlock) == shortened
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize('quick_gelu', [True, False])
@pytest.mark.parametrize(('image_pool', 'is_causal'), [('tok', True), ('avg', False)])
def test_clips_shortcuts_give_open_clips_own_features(image_pool, is_causal, quick_gelu):
    import open_clip

    from grada_mm.models.clip_shortcuts import encode_tokens, shorten_image_tower

    torch.manual_seed(0)
    vision = {'image_size': 32, 'layers': 2, 'width': 64, 'patch_size': 8, 'pool_type': image_pool}
    text = {'width': 16, 'heads': 2, 'layers': 2, 'no_causal_mask': not is_causal}
    model = open_clip.CLIP(16, vision, text, quick_gelu=quick_gelu).eval().requires_grad_(False)
    images, tokens = torch.randn(3, 3, 32, 32), open_clip.tokenize(['a cat', 'a drawing of a sea lion.', ''])
    expected = model.encode_image(images), model.encode_text(tokens, normalize=True)
    shorten_image_tower(model.visual)
    torch.testing.assert_close((model.visual(images), encode_tokens(model, tokens)), expected)
    assert model.visual.transformer(torch.zeros(1, 17, 64)).shape[1] == (1 if image_pool == 'tok' else 17)


def test_clip_takes_another_input_size(clip):
    network = MODELS.build(clip | {'input_size': 48}).network()
    with torch.no_grad():
        assert network(torch.zeros(2, 3, 48, 48)).shape == (2, 16)


@pytest.mark.parametrize('name', ['test_resnet', 'levit_128s'])  # LeViT folds its tokens into the batch
def test_one_pass_with_separate_statistics_is_a_pass_for_each_batch(name):
    torch.manual_seed(0)
    backbone = {'type': 'TimmBackbone', 'name': name, 'pretrained': False}
    ours = Classifier(backbone, {'type': 'LinearHead'}, 3, 64).double()
    reference, batches = copy.deepcopy(ours), [255 * torch.rand(count, 3, 64, 64) for count in (3, 5)]
    found = with_gradients(torch.cat(ours.separate_features(*batches)), list(ours.backbone.parameters()))
    expected = torch.cat([reference.features(batch) for batch in batches])
    torch.testing.assert_close(found, with_gradients(expected, list(reference.backbone.parameters())))
    torch.testing.assert_close(ours.state_dict(), reference.state_dict())
    torch.testing.assert_close(ours.features(batches[1]), reference.features(batches[1]))  # and nothing lingers


@pytest.mark.parametrize(
    ('sides', 'stride', 'has_bias', 'is_rewritten'),
    [((4, 4), 1, True, True), ((7, 14), 1, False, True), ((1, 3), 1, True, True), ((8, 8), 2, True, False)],
)
def test_winograd_in_onnx_gives_the_convolutions_outputs(sides, stride, has_bias, is_rewritten):
    torch.manual_seed(0)
    layer, images = torch.nn.Conv2d(128, 5, 3, stride, 1, bias=has_bias).eval(), torch.randn(3, 128, *sides)
    exported = torch.onnx.export(layer, (images[:2],), dynamic_shapes=({0: 'batch'},), dynamo=True, verbose=False)
    plain = exported.model_proto.SerializeToString()
    faster = with_winograd(plain)
    (found,) = onnxruntime.InferenceSession(faster or plain).run(None, {'input': images.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), layer(images))
    assert bool(faster) == is_rewritten


def test_an_export_answers_alike_before_and_after_it_turns_to_winograd(data, tmp_path):
    backbone = {'type': 'TimmBackbone', 'name': 'resnet10t', 'pretrained': False}
    run = tiny_train('source_only', tmp_path, data, {'model.student.backbone': backbone, 'train_cfg.episodes': 1})
    grada_mm.export(run.path)
    model = grada_mm.Inferencer(run.onnx)
    first, *_, last = ([row['pred_scores'] for row in model(data['target'])] for _ in range(12))
    np.testing.assert_allclose(last, first, atol=1e-5)
    assert vars(model._model)['_bulk_session'] is not model._model._session


@pytest.mark.parametrize('count', [3, 448, 700])
def test_neighbours_are_scikit_learns(count):
    torch.manual_seed(0)
    anchors, rows = (F.normalize(torch.randn(size, 8)) for size in (count, 50))
    expected = NearestNeighbors(n_neighbors=min(5, count)).fit(anchors).kneighbors(rows)[1]
    assert NearestNeighborIndex(anchors, 5).search(rows).indices.tolist() == expected.tolist()


def test_clips_patches_follow_its_embedding(clip):
    import open_clip

    plain, images = MODELS.build(clip).network(), 255 * torch.rand(2, 3, 32, 32)
    reference = open_clip.create_model(f'local-dir:{clip["pretrained"]}').eval().visual
    depth = 3 * len(reference.transformer.resblocks) // 4
    with torch.no_grad():
        encoder = MODELS.build(clip | {'patches': True})
        found = 2**0.5 * encoder.normalize_features(encoder.network()(images))
        tokens = reference.forward_intermediates(plain[0](images), output_fmt='NLC')['image_intermediates'][depth - 1]
        patch = F.layer_norm(tokens, tokens.shape[-1:]).mean(1)
        torch.testing.assert_close(found, torch.cat([F.normalize(plain(images)), F.normalize(patch)], 1))
