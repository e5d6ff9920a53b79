"""Initial weights arrive or are refused, any timm network trains, and a run resumes wherever it is moved."""

import http.server
import re
import threading
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import CNN, VIT, hook, options_of, same_weights, tiny_train, weights
from huggingface_hub import hf_hub_url

import grada_mm
from grada_mm.artifacts.models import Checkpoint
from grada_mm.errors import GradaError, Interrupted
from grada_mm.models.backbones import build_backbone
from grada_mm.models.clip_encoder import CLIPEncoder
from grada_mm.utils.hardware import Hardware

SHORT = {'train_cfg.episodes': 1}
RESNET = {'type': 'mmpretrain.ResNet', 'depth': 18, 'base_channels': 4, 'stem_channels': 4}
FAMILIES = [
    'resnet10t',
    'convnext_atto',
    'efficientnet_lite0',
    'mobilenetv3_small_050',
    'regnety_002',
    'densenet121',
    'inception_v3',
    'repvgg_a0',
    'vit_tiny_patch16_224',
    'deit_tiny_distilled_patch16_224',
    'swin_tiny_patch4_window7_224',
    'maxvit_pico_rw_256',
    'levit_128s',
    'mobilevit_xxs',
    'poolformer_s12',
    'resmlp_12_224',
    'xcit_nano_12_p16_224',
    'efficientformerv2_s0',
    'halonet26t',
    'pit_ti_224',
]


def pretrained(path, **more):
    return RESNET | {'init_cfg': {'type': 'Pretrained', 'checkpoint': str(path), **more}}


def has_weights(backbone, state):
    return all(torch.equal(value, state[name]) for name, value in backbone.net.state_dict().items())


def test_a_student_file_lends_its_backbone(run):
    state = {name.removeprefix('backbone.net.'): value for name, value in weights(run.student).items()}
    for path in (run.student, run.last_checkpoint()):
        assert has_weights(build_backbone(CNN | {'pretrained': str(path)}, 32), state)
    with pytest.raises(GradaError, match='Could not load.*Missing key'):
        build_backbone(VIT | {'pretrained': str(run.student)}, 32)


def test_a_file_that_does_not_fill_a_timm_network_is_refused(tmp_path):
    state = timm.create_model(CNN['name']).state_dict()
    prefixed = {f'encoder.{name}': value for name, value in state.items()}
    partial = {name: value for name, value in state.items() if not name.startswith('layer4')}
    for content in (prefixed, partial):
        torch.save(content, tmp_path / 'weights.pth')
        with pytest.raises(GradaError, match='no tensor that fits'):
            build_backbone(CNN | {'pretrained': str(tmp_path / 'weights.pth')}, 32)


def test_an_init_cfg_with_the_wrong_prefix_is_refused(tmp_path):
    state, file = build_backbone(RESNET, 32).net.state_dict(), tmp_path / 'weights.pth'
    torch.save({'state_dict': {f'backbone.net.{name}': value for name, value in state.items()}}, file)
    assert has_weights(build_backbone(pretrained(file, prefix='backbone.net'), 32), state)
    for wrong in ({}, {'prefix': 'backbone'}, {'prefix': 'model'}):
        with pytest.raises(GradaError, match='prefix|not in the pretrained'):
            build_backbone(pretrained(file, **wrong), 32)


@pytest.mark.cpu
@pytest.mark.parametrize('library', ['timm', 'mmpretrain'])
def test_a_run_resumes_after_its_initial_weights_have_moved(library, data, tmp_path):
    def options(file):
        return SHORT | {
            'model.student.backbone': CNN | {'pretrained': str(file)} if library == 'timm' else pretrained(file)
        }

    file = tmp_path / 'initial.pth'
    torch.save(build_backbone(CNN if library == 'timm' else RESNET, 32).net.state_dict(), file)
    whole = tiny_train('source_only', tmp_path / 'whole', data, options(file))
    with pytest.raises(Interrupted):
        tiny_train('source_only', tmp_path / 'run', data, options(file) | hook('Signal', step=1))
    moved = file.rename(tmp_path / 'moved.pth')
    with pytest.raises(Interrupted):
        tiny_train('source_only', tmp_path / 'run', data, options(file) | hook('Signal', step=2), resume=True)
    run = tiny_train('source_only', tmp_path / 'run', data, options(moved), resume=True)
    assert same_weights(run.student, whole.student) and run.results()['weights'] == whole.results()['weights']


@pytest.mark.cpu
def test_momentum_from_a_device_with_another_layout_resumes_exactly(data, tmp_path):
    whole = tiny_train('source_only', tmp_path / 'whole', data, SHORT)
    with pytest.raises(Interrupted):
        tiny_train('source_only', tmp_path, data, SHORT | hook('Signal', step=1))
    stored = Checkpoint.read(tmp_path)
    states = {
        name: {'momentum_buffer': state['momentum_buffer'].contiguous()} for name, state in stored.optimizer.items()
    }
    replace(stored, optimizer=states).write(tmp_path / 'iter_1.pth')
    assert same_weights(tiny_train('source_only', tmp_path, data, SHORT, resume=True).student, whole.student)


@pytest.mark.parametrize('begins_fast', [True, False])
def test_adapt_resumes_between_a_gpu_and_a_cpu(begins_fast, data, tmp_path, monkeypatch):
    for stage in ('export', 'report'):
        monkeypatch.setattr(f'grada_mm.apis.adapt.{stage}', lambda *_, **__: None)
    options = options_of('grada_plus', SHORT | {'model.tuning': None})
    del options['train_dataloader.resize'], options['train_dataloader.crop'], options['model.tuning.steps']
    monkeypatch.setattr(Hardware, 'is_fast', begins_fast)
    with pytest.raises(Interrupted):
        grada_mm.adapt(**data, out=tmp_path, options=options | hook('Signal', step=1))
    monkeypatch.setattr(Hardware, 'is_fast', not begins_fast)
    stored = Checkpoint.read(grada_mm.adapt(**data, out=tmp_path, options=options, resume=True).path)
    assert stored.iter == 3 and stored.card.preprocessing.crop == (224 if begins_fast else 112)


def test_a_network_that_needs_another_size_is_refused_with_that_size():
    with pytest.raises(GradaError, match='does not take images of 32 px; it needs 299 px'):
        build_backbone(CNN | {'name': 'inception_v3'}, 32)


def test_published_weights_that_fit_one_size_alone_are_refused_with_it():
    name = 'resmlp_12_224.fb_in1k'
    state = {'blocks.0.linear_tokens.weight': torch.zeros(196, 196)}
    overlay = {'pretrained_cfg_overlay': {'state_dict': state}}  # in place of the download
    with pytest.raises(GradaError, match='128 px; it needs 224 px'):
        build_backbone(CNN | {'name': name, 'pretrained': True, 'model_args': overlay}, 128)


@pytest.mark.slow
@pytest.mark.parametrize('name', FAMILIES)
def test_a_timm_family_trains_exports_and_predicts_or_names_its_size(name, data, tmp_path):
    options = SHORT | {'model.student.backbone': CNN | {'name': name}, 'train_cfg.steps_per_episode': 2}
    options |= {'train_dataloader.batch_size': 2, 'train_dataloader.resize': 128, 'train_dataloader.crop': 128}
    try:
        run = tiny_train('source_only', tmp_path, data, options)
    except GradaError as error:
        needed = int(re.search(r'it needs (\d+) px', str(error))[1])
        assert build_backbone(CNN | {'name': name}, needed).width
        print(name, 'needs', needed)
        return
    grada_mm.export(run.path)
    by_onnx, by_torch = (
        [row['pred_scores'] for row in grada_mm.Inferencer(model)(data['target'] / 'ant')]
        for model in (run.onnx, run.student)
    )
    np.testing.assert_allclose(by_onnx, by_torch, atol=1e-3)


@pytest.fixture
def busy_hub(monkeypatch, tmp_path):
    """A hub on this machine that answers every request with HTTP 429."""

    class Busy(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(429)

        do_GET = do_HEAD

    server = http.server.HTTPServer(('127.0.0.1', 0), Busy)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f'http://127.0.0.1:{server.server_port}'
    constants = {'ENDPOINT': endpoint, 'HF_HUB_OFFLINE': False, 'HF_HUB_CACHE': str(tmp_path)}
    template = endpoint + '/{repo_id}/resolve/{revision}/{filename}'
    for module in ('constants', 'file_download'):  # older clients copy it on import
        monkeypatch.setattr(f'huggingface_hub.{module}.HUGGINGFACE_CO_URL_TEMPLATE', template, raising=False)
    assert hf_hub_url('any/model', 'file').startswith(endpoint)
    for name, value in constants.items():
        monkeypatch.setattr(f'huggingface_hub.constants.{name}', value)
    monkeypatch.setattr('time.sleep', lambda seconds: None)  # between the client's retries
    yield
    server.shutdown()
    server.server_close()


def test_a_rate_limit_is_reported_as_one(busy_hub):
    with pytest.raises(GradaError, match='limiting the rate.*HF_TOKEN'):
        build_backbone(CNN | {'name': 'test_resnet.r160_in1k', 'pretrained': True}, 32)
    with pytest.raises(GradaError, match='limiting the rate.*HF_TOKEN'):
        CLIPEncoder('hf-hub:timm/vit_base_patch16_clip_224.openai').network()


def test_a_tokenizer_that_does_not_load_is_a_clear_error(clip, monkeypatch):
    def refuse(source):
        raise OSError('the connection was lost')

    monkeypatch.setattr('open_clip.get_tokenizer', refuse)
    with pytest.raises(GradaError, match="'tiny'.*connection was lost"):
        CLIPEncoder('tiny', 32, clip['pretrained']).encode_text(['a cat'])
