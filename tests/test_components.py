"""Teachers, selectors and MMPretrain's parts, named in a config."""

import json

import mmengine.dataset
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import CNN, VIT, hook, predicts_as_recorded, same_weights, tiny_train
from probes import Callback, ColourTeacher

import grada_mm
from grada_mm.datasets.images import decode
from grada_mm.datasets.mmpretrain_datasets import records_of
from grada_mm.errors import GradaError, Interrupted
from grada_mm.registry import MODELS
from grada_mm.structures import Progress
from grada_mm.teachers.selectors import ClassShareSelector

SHORT = {'train_cfg.episodes': 1, 'train_cfg.steps_per_episode': 2}
FITTED = {'model.teacher': {'type': ColourTeacher.__name__}, 'model.edge_loss': None, 'model.mcc_loss': None}


def last_record(run):
    return json.loads(run.history.read_text())['episodes'][-1]


def classifier(head, backbone=CNN, **more):
    config = {'type': 'Classifier', 'backbone': backbone, 'head': head, **more}
    return MODELS.build(config, default_args={'num_classes': 3, 'input_size': 64})


@pytest.mark.parametrize(('method', 'terms'), [('grada', {'student_ce'}), ('kd', {'student_ce', 'student_kd'})])
def test_a_registered_teacher_and_selector_decide_the_labels(method, terms, data, tmp_path):
    options = SHORT | FITTED | {'model.threshold': None, 'model.selector': {'type': 'ClassShareSelector', 'share': 0.5}}
    record = last_record(tiny_train(method, tmp_path, data, options))
    assert (record['passed'], record['pseudo_label_accuracy'], record['teacher_accuracy']) == (5 + 4 + 4, 100, 100)
    assert record['losses'].keys() == terms


def test_a_share_of_each_class_passes_however_unsure_the_class_is():
    probabilities = torch.tensor([[0.99, 0.01], [0.9, 0.1], [0.45, 0.55], [0.4, 0.6]])
    selector = ClassShareSelector(0.5, final_share=1)
    assert selector(probabilities, Progress(0, 0)).tolist() == [0, -1, -1, 1]
    assert selector(probabilities, Progress(9, 1)).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ('method', 'options', 'name'),
    [
        ('dark', {'model.threshold': 0.9}, 'model.threshold'),
        ('mcc', {'task.list_order': True}, 'task.list_order'),
        ('mcc', {'train_dataloader.pipeline': {'strong': []}}, "draws no 'strong' view"),
        ('mcc', {'train_dataloader.pipeline': []}, 'End it with a crop'),
        ('dark', {'model.view': 'zoom'}, 'model.view'),
        ('grada_plus', {'model.threshold': 0.9}, 'model.threshold'),
        ('grada', {'model.selector': {'type': 'ClassShareSelector', 'share': 0.5}}, 'model.threshold'),
        ('grada', FITTED | {'model.mcc_loss': {'type': 'MCCLoss'}}, 'model.mcc_loss'),
    ],
)
def test_a_setting_without_effect_is_refused_by_name(method, options, name, data, tmp_path):
    with pytest.raises(GradaError, match=name):
        tiny_train(method, tmp_path, data, options)


def test_mmpretrains_backbone_neck_head_and_loss_train_and_load_again(data, tmp_path):
    student = {
        'type': 'Classifier',
        'backbone': {'type': 'mmpretrain.ResNet', 'depth': 18, 'base_channels': 4, 'stem_channels': 4},
        'neck': [{'type': 'mmpretrain.GeneralizedMeanPooling'}, {'type': 'mmpretrain.LinearNeck', 'out_channels': 6}],
        'head': {'type': 'mmpretrain.LinearClsHead', 'loss': {'type': 'CrossEntropyLoss', 'loss_weight': 10.0}},
    }
    options = SHORT | {'model.student': student, 'model.student.backbone': student['backbone']}
    run = tiny_train('source_only', tmp_path, data, options)
    state = torch.load(run.student, weights_only=True)['state_dict']
    assert state['head.net.fc.weight'].shape == (3, 6) and state['neck.0.p'] != 3
    assert last_record(run)['losses']['student_ce'] == pytest.approx(10 * np.log(3), rel=0.1)
    assert predicts_as_recorded(run)


def test_mmpretrains_loss_on_our_head_counts_the_masked_images_alone():
    network = classifier({'type': 'MLPHead', 'loss': {'type': 'mmpretrain.LabelSmoothLoss', 'label_smooth_val': 0.2}})
    logits, labels, mask = torch.randn(4, 3), torch.tensor([0, 1, 2, 0]), torch.tensor([True, True, False, True])
    expected = F.cross_entropy(logits[mask], labels[mask], label_smoothing=0.2)
    torch.testing.assert_close(network.loss(logits, labels, mask), expected)


def test_a_neck_gets_a_timm_models_maps():
    network = classifier({'type': 'LinearHead'}, neck={'type': 'mmpretrain.GeneralizedMeanPooling'}).eval()
    images = torch.randint(256, (2, 3, 64, 64))
    maps = network.backbone.net.forward_features(network.normalise(images))
    torch.testing.assert_close(network.features(images), maps.clamp_min(1e-6).pow(3).mean((2, 3)).pow(1 / 3))


@pytest.mark.parametrize(
    ('parts', 'message'),
    [
        ({'head': {'type': 'mmpretrain.LinearClsHead', 'num_classes': 1000}}, 'num_classes is 1000, and must be 3'),
        ({'head': {'type': 'mmpretrain.ArcFaceClsHead'}}, "Unknown type among MMPretrain's heads"),
        ({'head': {'type': 'MLPHead', 'loss': {'type': 'LabelSmoothingLoss'}}}, 'mmpretrain.LabelSmoothLoss'),
        (
            {'head': {'type': 'MLPHead'}, 'backbone': VIT, 'neck': {'type': 'mmpretrain.GlobalAveragePooling'}},
            'does not fit',
        ),
    ],
)
def test_parts_that_do_not_fit_are_named(parts, message):
    with pytest.raises(GradaError, match=message):
        classifier(**parts)


def test_mmpretrains_datasets_and_metrics(data, tmp_path):
    (tmp_path / 'target.txt').write_text('ant/0.png 2\nant/1.png 2\nbee/0.png 1\ncat/0.png 0\n')
    target = {
        'data_root': str(data['target']),
        'ann_file': str(tmp_path / 'target.txt'),
        'classes': ['cat', 'bee', 'ant'],
    }
    options = SHORT | {
        'task.source': {'type': 'mmpretrain.CustomDataset', 'data_root': str(data['source'])},
        'task.target': {'type': 'mmpretrain.CustomDataset', **target},
        'val_evaluator': [{'type': 'mmpretrain.Accuracy', 'topk': (1, 3)}, {'type': 'mmpretrain.ConfusionMatrix'}],
    }
    run = tiny_train('source_only', tmp_path / 'run', {}, options)
    results = run.results()
    assert results['splits']['source']['images'] == 36
    assert (results['accuracy/top1'], results['accuracy/top3']) == (results['accuracy'], 100)
    assert np.sum(results['confusion_matrix/result'], 1).tolist() == [2, 1, 1]
    assert grada_mm.test(run.config, run.student)['accuracy/top3'] == 100


def test_a_dataset_that_holds_its_images_in_memory_is_read_in_rgb():
    red = np.full((4, 4, 3), (255, 0, 0), np.uint8)
    dataset = mmengine.dataset.BaseDataset(metainfo={'classes': ['red']}, serialize_data=False, lazy_init=True)
    dataset.load_data_list = lambda: [{'img': red, 'gt_label': 0}]
    (record,) = records_of(dataset, 'task.source')
    assert record['label'] == 'red' and (decode(record['path'], 4) == red).all()


@pytest.mark.cpu
def test_a_pipeline_makes_the_batches_and_resumes_exactly(data, tmp_path):
    erase = {'erase_prob': 1.0, 'mode': 'const', 'fill_color': (255, 0, 0), 'min_area_ratio': 0.1}  # blue, in BGR
    pipeline = [
        {'type': 'LoadImageFromFile'},
        {'type': 'mmpretrain.RandomResizedCrop', 'scale': 32},
        {'type': 'RandomErasing', **erase},
        {'type': 'PackInputs'},
    ]
    options, seen = SHORT | {'train_dataloader.pipeline': pipeline}, []
    Callback.function = lambda runner, batches: seen.extend(batches['labelled'].images.permute(0, 2, 3, 1))
    whole = tiny_train('source_only', tmp_path / 'whole', data, options | hook('Callback'))
    assert len(seen) == 16 and all((image == torch.tensor([0, 0, 255])).all(2).any() for image in seen)
    with pytest.raises(Interrupted):
        tiny_train('source_only', tmp_path / 'broken', data, options | hook('Signal', step=1))
    assert same_weights(
        whole.student, tiny_train('source_only', tmp_path / 'broken', data, options, resume=True).student
    )


def test_a_components_annotations_may_name_what_only_a_type_checker_imports(data, tmp_path):
    @MODELS.register_module(force=True)
    class AnnotatedSelector(ClassShareSelector):
        def __init__(self, share: Fraction):  # noqa: F821
            super().__init__(share)

    options = {'model.threshold': None, 'model.selector': {'type': 'AnnotatedSelector', 'share': 0.5}}
    assert last_record(tiny_train('grada', tmp_path, data, SHORT | FITTED | options))['passed'] == 5 + 4 + 4
