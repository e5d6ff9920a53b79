import pytest
import timm
import torch
from helpers import CNN, VIT, hook, predicts_as_recorded, tiny_train, weights
from probes import Callback

import grada_mm
from grada_mm.errors import GradaError
from grada_mm.registry import MODELS
from grada_mm.utils.hardware import place


def student(backbone, classes=65, size=224):
    config = {'type': 'Classifier', 'backbone': backbone, 'head': {'type': 'MLPHead'}}
    return MODELS.build(config, default_args={'num_classes': classes, 'input_size': size})


@pytest.mark.parametrize(('depth', 'millions'), [(18, 11.5), (34, 21.6), (50, 24.6)])
def test_parameter_counts_are_the_papers(depth, millions):
    network = student({'type': 'TimmBackbone', 'name': f'resnet{depth}.tv_in1k', 'pretrained': False})
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 1) == millions


@pytest.mark.parametrize('backbone', [{'type': 'AlexNet'}, {'type': 'TimmBackbone', 'name': 'vgg16.tv_in1k'}])
def test_alexnet_and_vgg_give_4096_features(backbone):
    with torch.device('meta'):
        network = student(backbone | {'pretrained': False})
        assert network.features(torch.zeros(2, 3, 224, 224)).shape == (2, network.backbone.width) == (2, 4096)


def test_the_alexnet_config_trains_beside_a_teacher_of_another_size(data, tmp_path):
    options = {'model.student.backbone.pretrained': False, 'model.teacher.backbone': VIT, 'task.benchmark': 'folders'}
    options |= {'train_dataloader.batch_size': 2, 'train_cfg.episodes': 1, 'train_cfg.steps_per_episode': 1}
    run = grada_mm.train('configs/grada/office31_alexnet_1shot.py', options, work_dir=tmp_path, **data)
    assert (
        predicts_as_recorded(run) and weights(run.last_checkpoint())['teacher.backbone.net.pos_embed'].shape[1] == 197
    )


def test_each_tag_brings_its_own_normalisation():
    name = 'vit_tiny_patch16_224.augreg_in21k_ft_in1k'
    network = student({'type': 'TimmBackbone', 'name': name, 'pretrained': False}, size=32)
    assert network.normalise(torch.full((1, 3, 48, 48), 255)).allclose(torch.ones(1, 3, 32, 32))


def test_pretrained_weights_survive_the_runners_initialisation(data, tmp_path):
    published, options, seen = {}, hook('Callback'), []
    for who, backbone in (('student', CNN), ('teacher', VIT)):
        size = {'img_size': 32} if who == 'teacher' else {}
        published[who] = timm.create_model(backbone['name'], **backbone.get('model_args', {}), **size).state_dict()
        torch.save(published[who], tmp_path / f'{who}.pth')
        options[f'model.{who}.backbone'] = backbone | {'pretrained': str(tmp_path / f'{who}.pth')}

    def compare(runner, batches):
        for who in published if runner.iter == 0 else ():
            state = getattr(runner.model, who).backbone.net.state_dict()
            seen.extend(torch.equal(value.cpu(), published[who][key]) for key, value in state.items())

    Callback.function = compare
    tiny_train('grada', tmp_path / 'run', data, options)
    assert len(seen) > 50 and all(seen)


def test_an_mmpretrain_backbone_is_one_override(data, tmp_path):
    backbone = {
        'type': 'mmpretrain.ResNet',
        'depth': 18,
        'base_channels': 8,
        'stem_channels': 8,
        'norm_cfg': {'type': 'BN'},
    }
    run = tiny_train('source_only', tmp_path, data, {'model.student.backbone': backbone})
    assert predicts_as_recorded(run)


def test_without_network_or_cache_the_error_names_the_weights():
    with pytest.raises(GradaError, match=r'(?s)test_resnet.r160_in1k.*pretrained=/path/to'):
        student({'type': 'TimmBackbone', 'name': 'test_resnet.r160_in1k'})


def test_a_mistyped_backbone_is_offered_the_nearest():
    with pytest.raises(GradaError, match="Did you mean 'resnet18.tv_in1k'"):
        student({'type': 'TimmBackbone', 'name': 'resnet18.tv_1k'})


@pytest.mark.cpu
@pytest.mark.parametrize('channels', [4, 12])
def test_a_narrow_network_gets_the_gradients_of_double_precision(channels):
    torch.manual_seed(0)
    backbone = {'type': 'mmpretrain.ResNet', 'depth': 18, 'base_channels': channels, 'stem_channels': channels}
    network = place(student(backbone, size=64), 'cpu').backbone
    shortcut, maps = network.net.layer2[0].downsample[0], torch.randn(8, channels, 16, 16)
    outputs = shortcut(maps.contiguous(memory_format=torch.channels_last))
    exact = torch.nn.functional.conv2d(maps.double(), shortcut.weight.double(), stride=2)
    ours, reference = (torch.autograd.grad(values.square().mean(), shortcut.weight) for values in (outputs, exact))
    torch.testing.assert_close(ours, reference)
