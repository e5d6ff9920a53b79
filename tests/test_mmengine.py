"""MMEngine's own Runner, hooks and optimiser wrappers, each by its effect."""

import json
import random
import re
import shutil
import sys
import types
import warnings

import numpy as np
import pytest
import torch
from helpers import (
    VIT,
    config_of,
    hook,
    log_of,
    options_of,
    predicts_as_recorded,
    same_weights,
    tiny_train,
    weights,
)
from mmengine import DefaultScope
from mmengine.evaluator import BaseMetric
from mmengine.hooks import EarlyStoppingHook
from mmengine.model import BaseModel
from mmengine.runner import Runner
from PIL import Image
from probes import Callback

import grada_mm
from grada_mm.artifacts.models import Checkpoint, StoredStudent
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.images import MAX_PIXELS
from grada_mm.errors import GradaError, Interrupted

pytestmark = pytest.mark.cpu

FP32 = {'hardware.precision': 'fp32'}
LINEAR = {'model.student.backbone': VIT, 'model.student.head': {'type': 'LinearHead'}}  # no BatchNorm
PLAIN_SGD = {'optim_wrapper': {'optimizer': {'type': 'SGD', 'lr': 0.1}}, 'param_scheduler': None}
MARK = 'selected by target labels'


def hooks(*configs):
    return {'custom_imports': {'imports': ['probes']}, 'custom_hooks': list(configs)}


def steps(episodes, each):
    return {'train_cfg.episodes': episodes, 'train_cfg.steps_per_episode': each}


def runner_of(method, folder, data, options=None, **flags):
    config = grada_mm.load_config(config_of(method), options_of(method, options), work_dir=folder, **data, **flags)
    return Runner.from_cfg(config)


def watched(method, folder, data, options, look, **flags):
    """The run, and what `look` saw before each step."""
    seen = []
    Callback.function = lambda runner, batches: seen.append(look(runner, batches))
    extra = hooks(*options.get('custom_hooks', []), {'type': 'Callback'})
    return tiny_train(method, folder, data, options | extra, **flags), seen


def parameters(runner, batches=None):
    return {name: value.detach().clone() for name, value in runner.model.student.named_parameters()}


def flat(state, names):
    return torch.cat([state[name].flatten() for name in names])


def resumed(method, folder, data, options, step):
    """The run, interrupted after a step and then resumed."""
    with pytest.raises(Interrupted):
        tiny_train(
            method, folder, data, options | hooks(*options.get('custom_hooks', []), {'type': 'Signal', 'step': step})
        )
    return tiny_train(method, folder, data, options, resume=True)


def test_mmengines_runner_trains_validates_and_tests(data, run, tmp_path):
    runner = runner_of('grada', tmp_path / 'run', data, {'train_cfg.episodes': 5})
    assert type(runner) is Runner and isinstance(runner.train(), BaseModel)
    ours = RunFolder(tmp_path / 'run')
    assert same_weights(ours.last_checkpoint(), run.last_checkpoint()) and ours.results() == run.results()
    assert all(isinstance(metric, BaseMetric) for metric in runner.val_evaluator.metrics)
    assert runner.val() == runner.test() == run.result().scores
    assert runner_of('grada', tmp_path / 'whole', data, {'load_from': run.path}).test() == run.result().scores
    alone = runner_of('grada', tmp_path / 'alone', data, {'load_from': run.student}).val()
    assert alone == {key: run.results()[key] for key in ('accuracy', 'mean_class_accuracy')}
    assert grada_mm.test(ours.config, ours.student)['accuracy'] == alone['accuracy']


def test_a_loaded_config_can_be_edited_and_weights_that_do_not_fit_give_no_score(data, run, tmp_path):
    config = grada_mm.load_config(config_of('source_only'), options_of('source_only'), work_dir=tmp_path)
    config.task.source, config.task.target = str(data['source']), str(data['target'])
    runner = Runner.from_cfg(config)
    assert runner.model.num_classes == 3
    with pytest.raises(GradaError, match='do not match the model'):
        runner.load_checkpoint(str(run.last_checkpoint()))
    with pytest.raises(GradaError, match='do not match the model'):
        runner_of('mcc', tmp_path, data, {'load_from': run.student}).test()


def test_load_from_starts_from_the_weights_and_with_resume_from_the_step(data, run, tmp_path):
    def first(folder, data, options):
        return watched('source_only', tmp_path / folder, data, steps(1, 1) | options, parameters)[1][0]

    stored, start = weights(run.student), first('same', data, {'load_from': run.student})
    assert all(torch.equal(value, stored[name]) for name, value in start.items())
    fewer = {name: shutil.copytree(path, tmp_path / name, ignore=lambda *_: ['cat']) for name, path in data.items()}
    start = first('other classes', fewer, {'load_from': run.path})
    assert all(torch.equal(value, stored[name]) == name.startswith('backbone') for name, value in start.items())
    options = {'load_from': run.checkpoint(12), 'train_cfg.episodes': 5}
    again, seen = watched('grada', tmp_path / 'on', data, options, lambda runner, _: runner.iter, resume=True)
    assert seen == [12, 13, 14] and same_weights(again.student, run.student)


def test_logger_and_profiler_hooks(data, tmp_path):
    profiler = {'type': 'ProfilerHook', 'by_epoch': False, 'json_trace_path': str(tmp_path / 'trace.json')}
    options = steps(1, 4) | hooks(profiler) | {'default_hooks.logger': {'type': 'LoggerHook', 'interval': 2}}
    run = tiny_train('source_only', tmp_path / 'run', data, options)
    assert re.findall(r'Epoch\(train\) +\[1\]\[(\d)/4\] .*lr: .*eta: .*loss: .*student_ce', log_of(run)) == ['2', '4']
    assert f'accuracy: {run.results()["accuracy"]:.4f}' in log_of(run)
    assert 'aten::convolution' in (tmp_path / 'trace.json').read_text()


def test_checkpoint_hook_names_prunes_and_resumes(data, run, tmp_path):
    by_epoch = {'type': 'CheckpointHook', 'interval': 2, 'max_keep_ckpts': 2}
    by_step = {'type': 'CheckpointHook', 'interval': 4, 'by_epoch': False, 'out_dir': str(tmp_path / 'elsewhere')}
    options = {'default_hooks.checkpoint': by_epoch, 'train_cfg.episodes': 5}
    first = tiny_train('grada', tmp_path / 'run', data, options | {'train_cfg.episodes': 3, 'custom_hooks': [by_step]})
    assert {file.name for file in first.path.glob('*_*.pth')} == {'epoch_2.pth', 'epoch_3.pth'}
    assert {file.name for file in (tmp_path / 'elsewhere' / 'run').iterdir()} == {f'iter_{n}.pth' for n in (4, 8, 9)}
    tiny_train('grada', first.path, data, options, resume=True)
    assert {file.name for file in first.path.glob('*_*.pth')} == {'epoch_4.pth', 'epoch_5.pth'}
    within = {'load_from': tmp_path / 'elsewhere' / 'run' / 'iter_8.pth'}
    second = tiny_train('grada', tmp_path / 'second', data, options | within, resume=True)
    assert same_weights(first.student, run.student) and same_weights(second.student, run.student)
    assert not first.results()['selected_by_labels']


def test_the_best_checkpoint_is_kept_and_marks_what_it_touches(data, tmp_path):
    run = resumed('source_only', tmp_path / 'run', data, {'default_hooks.checkpoint.save_best': 'accuracy'}, 4)
    scores = [record['accuracy'] for record in json.loads(run.history.read_text())['episodes']]
    (best,) = run.path.glob('best_*')
    assert best.name == f'best_accuracy_iter_{3 * (np.argmax(scores) + 1)}.pth'
    assert grada_mm.test(run.config, best)['selected_by_labels'] and MARK in log_of(run)
    assert MARK in grada_mm.report(run.path, quick=True).read_text()
    heir = tiny_train('source_only', tmp_path / 'heir', data, steps(1, 1) | {'load_from': best})
    assert heir.results()['selected_by_labels'] and StoredStudent.read(heir.student).card.selected_by_labels


def test_early_stopping_ends_the_run_keeps_its_patience_and_marks_the_result(data, tmp_path):
    options = steps(9, 1) | hooks({'type': 'EarlyStoppingHook', 'monitor': 'accuracy', 'patience': 2, 'min_delta': 200})
    run = resumed('source_only', tmp_path / 'run', data, options, 2)
    assert run.results()['episodes'] == 3 and run.results()['selected_by_labels']
    assert tiny_train('source_only', run.path, data, options, resume=True).results()['episodes'] == 3
    with pytest.raises(GradaError, match='EarlyStoppingHook would have no effect'):
        tiny_train('source_only', tmp_path / 'blind', data, options | {'task.ignore_target_labels': True})


def test_a_stock_hook_that_is_registered_by_hand_marks_the_result_too(data, tmp_path):
    runner = runner_of('source_only', tmp_path, data, steps(3, 1))
    runner.register_hook(EarlyStoppingHook('accuracy', stopping_threshold=-1))
    runner.train()
    result = RunFolder(tmp_path).result()
    assert result.training.episodes == 1 and result.selected_by_labels


def test_the_deployed_student_is_the_moving_average(data, tmp_path):
    options = FP32 | steps(2, 2) | hooks({'type': 'EMAHook', 'momentum': 0.25})
    run, seen = watched('source_only', tmp_path / 'whole', data, options, parameters)
    raw = {
        key.removeprefix('module.'): value for key, value in Checkpoint.read(run.path).extras['ema_state_dict'].items()
    }
    names = list(seen[0])
    average = flat(seen[1], names)
    for state in (*seen[2:], raw):
        average = average.lerp(flat(state, names), 0.25)
    assert torch.equal(flat(weights(run.student), names), average) and not torch.equal(average, flat(raw, names))
    assert predicts_as_recorded(run, run.last_checkpoint())
    assert same_weights(run.student, resumed('source_only', tmp_path / 'broken', data, options, 3).student)


@pytest.mark.parametrize('method', ['source_only', 'mme'])
def test_accumulated_gradients_make_one_step_along_their_mean(method, data, tmp_path):
    def look(runner, batches):
        model = runner.model
        total = sum(sum(model(phase, batches, runner.train_loop.progress).values()) for phase in model.phases)
        gradients = torch.autograd.grad(total, list(model.student.parameters()))
        return flat(now := parameters(runner), now), torch.cat([gradient.flatten() for gradient in gradients])

    options = FP32 | PLAIN_SGD | steps(1, 3) | {'model.student.backbone': VIT, 'optim_wrapper.accumulative_counts': 2}
    run, ((start, first), (waiting, second), (moved, _)) = watched(method, tmp_path / 'whole', data, options, look)
    assert torch.equal(waiting, start)
    torch.testing.assert_close(moved, start - 0.1 * (first + second) / 2)
    assert same_weights(run.student, resumed(method, tmp_path / 'broken', data, options, 1).student)


def test_clip_grad_bounds_the_step(data, tmp_path):
    options = PLAIN_SGD | steps(1, 2) | {'optim_wrapper.clip_grad': {'max_norm': 0.01}}
    _, (before, after) = watched('source_only', tmp_path, data, options, parameters)
    assert (flat(after, before) - flat(before, before)).norm() == pytest.approx(0.1 * 0.01, rel=0.01)


def test_fp16_skips_steps_that_overflow_and_resumes_its_scale(data, tmp_path):
    amp = {
        'type': 'AmpOptimWrapper',
        'dtype': 'float16',
        'loss_scale': {'init_scale': 2.0**40, 'backoff_factor': 2.0**-16},
    }
    options = LINEAR | steps(1, 4) | {'optim_wrapper': amp}

    def look(runner, batches):
        return runner.optim_wrapper.loss_scaler.get_scale(), flat(now := parameters(runner), now)

    run, seen = watched('source_only', tmp_path / 'whole', data, options, look)
    assert [scale for scale, _ in seen] == [2.0**40, 2.0**24, 2.0**8, 2.0**8] and run.results()['precision'] == 'fp16'
    assert [torch.equal(now, seen[0][1]) for _, now in seen] == [True, True, True, False]
    assert (seen[3][1] - seen[0][1]).abs().max() < 0.1  # unscaled, and with no stray momentum
    assert same_weights(run.student, resumed('source_only', tmp_path / 'broken', data, options, 1).student)


@pytest.mark.parametrize(
    ('precision', 'amp', 'dtype'),
    [('fp32', False, torch.float32), ('fp32', True, torch.bfloat16), ('bf16', False, torch.bfloat16)],
)
def test_the_amp_flag_and_the_precision_cast_the_backbone(precision, amp, dtype, data, tmp_path):
    seen = []

    def look(runner, batches):
        runner.model.student.backbone.net.conv1.register_forward_hook(lambda _, __, output: seen.append(output.dtype))

    run, _ = watched('source_only', tmp_path, data, steps(1, 1) | {'hardware.precision': precision}, look, amp=amp)
    assert seen[0] == dtype and run.results()['precision'] == ('bf16' if amp else precision)


def rates(runner, batches):
    names = {parameter: name for name, parameter in runner.model.student.named_parameters()}
    return {
        names[each]: group['lr'] for group in runner.optim_wrapper.optimizer.param_groups for each in group['params']
    }


@pytest.mark.parametrize('constructor', ['GroupedConstructor', 'mmpretrain.LearningRateDecayOptimWrapperConstructor'])
def test_layer_wise_decay_and_auto_scale_lr(constructor, data, tmp_path):
    options = LINEAR | steps(1, 1) | {'model.student.backbone.model_args': {'depth': 2}}
    options |= {'optim_wrapper.constructor': constructor, 'optim_wrapper.paramwise_cfg.layer_decay_rate': 0.5}
    _, (seen,) = watched('source_only', tmp_path, data, options, rates, auto_scale_lr=True)
    base = 1e-3 * 8 / 32
    layers = ('pos_embed', 'blocks.0.mlp.fc1.weight', 'blocks.1.mlp.fc1.weight')
    stem, first, second = (seen[f'backbone.net.{name}'] for name in layers)
    assert seen['head.weight'] == pytest.approx(10 * base)
    assert (4 * stem, 2 * first) == pytest.approx((second, second)) and second in (base / 2, base / 4)


def test_the_key_head_leaves_a_backbones_conv_head_alone(data, tmp_path):
    options = steps(1, 1) | {'model.student.backbone.name': 'test_efficientnet'}
    _, (seen,) = watched('source_only', tmp_path, data, options, rates)
    assert (seen['backbone.net.conv_head.weight'], seen['head.classify.weight']) == (1e-3, 1e-2)


def test_a_schedule_by_epoch_counts_episodes_and_resumes(data, tmp_path):
    options = steps(3, 2) | {'param_scheduler': {'type': 'StepLR', 'step_size': 1, 'gamma': 0.5, 'by_epoch': True}}
    with pytest.raises(Interrupted):
        tiny_train('source_only', tmp_path, data, options | hook('Signal', step=3))
    _, seen = watched('source_only', tmp_path, data, options, lambda *step: min(rates(*step).values()), resume=True)
    assert seen == pytest.approx([5e-4, 2.5e-4, 2.5e-4])


def test_wandb_gets_the_config_and_tensorboard_the_scalars(data, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    received, logged, wandb = {}, [], types.ModuleType('wandb')
    wandb.config = types.SimpleNamespace(update=lambda config, **_: received.update(config))
    wandb.run = types.SimpleNamespace(log_code=lambda **_: None)
    wandb.init, wandb.join, wandb.log = lambda **_: None, lambda: None, lambda scalars, **_: logged.append(scalars)
    monkeypatch.setitem(sys.modules, 'wandb', wandb)
    backends = [{'type': 'TensorboardVisBackend'}, {'type': 'WandbVisBackend'}]
    tiny_train('source_only', tmp_path, data, steps(2, 1) | {'visualizer.vis_backends': backends})
    events = EventAccumulator(str(next(tmp_path.glob('*/vis_data')))).Reload()
    assert [event.step for event in events.Scalars('accuracy')] == [1, 2] == [row['episode'] for row in logged]
    assert received['model']['type'] == 'SourceOnly'


def test_a_library_call_leaves_the_process_as_it_was(data, tmp_path):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        determinism = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.deterministic
        return generators, determinism, DefaultScope.get_current_instance().scope_name, list(warnings.filters)

    with DefaultScope.overwrite_default_scope('mmpretrain'):
        tiny_train('source_only', tmp_path / 'imports', data, steps(1, 1))
        before = state()
        run = tiny_train(
            'source_only', tmp_path / 'run', data, steps(1, 1) | {'randomness.deterministic': True}, seed=5
        )
        assert len(grada_mm.Inferencer(run.student)(data['target'])) == 25
        assert state() == before and Image.MAX_IMAGE_PIXELS < MAX_PIXELS
