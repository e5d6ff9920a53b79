"""A Runner's state, to and from a Checkpoint."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.hooks import EMAHook
from torch import Tensor

from grada_mm.artifacts.models import Checkpoint
from grada_mm.datasets.classes import differing
from grada_mm.datasets.depth import parse_ranges
from grada_mm.engine.checkpoints import check_loadable, differences, load_weights
from grada_mm.engine.context import RunContext
from grada_mm.engine.optim.amp import is_scaling
from grada_mm.engine.optim.constructor import version_1_order
from grada_mm.engine.settings import Settings
from grada_mm.errors import GradaError, abridged

_EMA = 'ema_state_dict'


def snapshot(runner: Any, step: int, with_optimizer: bool = True) -> Checkpoint:
    """The state after so many steps. Hooks may change the weights and add entries, as in MMEngine."""
    context, loop, wrapper = RunContext.of(runner), runner.train_loop, runner.optim_wrapper
    extras = {'meta': {'epoch': loop.epoch, 'iter': step}, 'state_dict': context.algorithm.state_dict()}
    runner.call_hook('before_save_checkpoint', checkpoint=extras)
    weights = extras.pop('state_dict')
    check_loadable({key: value for key, value in extras.items() if key != _EMA})
    parameters, states = dict(context.algorithm.named_parameters()), wrapper.optimizer.state
    optimizer = {name: states[parameter] for name, parameter in parameters.items() if parameter in states}
    gradients = {name: parameter.grad for name, parameter in parameters.items() if parameter.grad is not None}
    return Checkpoint(
        card=context.card(),
        state_dict=weights,
        config=context.settings,
        digests=loop.dataloader.data.digests(),
        optimizer=optimizer if with_optimizer else None,
        iter=step,
        pseudo_labels=torch.from_numpy(loop.dataloader.pseudo_labels),
        history=loop.history,
        losses=loop.losses,
        gradients=gradients if with_optimizer else {},
        loss_scaler=wrapper.loss_scaler.state_dict() if hasattr(wrapper, 'loss_scaler') else {},
        extras=extras,
    )


def load_start(runner: Any, must_classify: bool) -> None:
    """Load the weights that the run starts from, strictly. A model for other classes can only lend its backbone."""
    context = RunContext.of(runner)
    if not (start := context.start):
        return
    stored, classes = start.stored, context.data.classes
    if must_classify and stored.card.classes != classes:
        names = differing(stored.card.classes, classes) or ['their order']
        raise GradaError(f'{start.path} and the data have different classes: {abridged(names)}.')
    part, weights = start.weights(context.algorithm, classes)
    _load(runner, {'state_dict': weights})
    context.is_loaded = True
    context.has_teacher &= part == 'model'
    context.episodes = len(stored.history) if isinstance(stored, Checkpoint) else 0
    runner.logger.info(f'Loaded the {part} from {start.path}.')


def resume(runner: Any, stored: Checkpoint) -> None:
    context, loop = RunContext.of(runner), runner.train_loop
    if obstacles := _obstacles(runner, stored):
        raise GradaError(f'Cannot resume {runner.work_dir}: {abridged(obstacles, 6, "; ")}.')
    _load(runner, stored.extras | {'state_dict': stored.state_dict})
    _restore_optimizer(runner.optim_wrapper, context, stored)
    _replay_schedules(runner.param_schedulers or [], stored.iter, loop.steps)
    loop.iter, loop.history = stored.iter, stored.history
    loop.losses = [row.to(context.hardware.device) for row in stored.losses]
    loop.swap_pseudo_labels(np.asarray(stored.pseudo_labels))
    runner.logger.info(f'Resumed after step {loop.iter:,} of {loop.max_iters:,}.')


def _load(runner: Any, content: dict[str, Any]) -> None:
    runner.call_hook('after_load_checkpoint', checkpoint=content)
    load_weights(RunContext.of(runner).algorithm, content['state_dict'])


def _recipe(config: Settings) -> Settings:
    """The settings that a resumed run must share with its checkpoint. Its length and hardware may change."""
    keys = ('train_dataloader', 'optim_wrapper', 'param_scheduler', 'randomness', 'labels_from')
    scaling = config.get('auto_scale_lr') or {}
    return {key: config.get(key) for key in keys} | {
        'model': _without_paths(config['model']),
        'task': {'list_order': config['task'].get('list_order', False)},
        'train_cfg': {'steps_per_episode': config['train_cfg']['steps_per_episode']},
        'auto_scale_lr': scaling if scaling.get('enable') else None,
    }


def _without_paths(config: Any) -> Any:
    """Initial weights may have moved. An encoder's are no part of the checkpoint, so they must keep their name."""
    if isinstance(config, list | tuple):
        return list(map(_without_paths, config))
    if not isinstance(config, dict):
        return config
    result = {key: _without_paths(value) for key, value in config.items()}
    for key in ('pretrained', 'checkpoint'):
        if isinstance(path := config.get(key), str):
            result[key] = Path(path).name if str(config.get('type')).endswith('Encoder') else True
    return result


def _obstacles(runner: Any, stored: Checkpoint) -> list[str]:
    context = RunContext.of(runner)
    data, settings = context.data, context.settings
    found = list(differences(_recipe(stored.config), _recipe(settings), ''))
    for name, digest in data.training.digests().items():
        if stored.digests[name] != digest:
            found.append(f'the {name} has other images or labels')
    if differing(stored.card.classes, data.classes):
        found.append('the classes have other names')
    old_range, new_range = (parse_ranges(each['task'].get('pixel_range')) for each in (stored.config, settings))
    if data.pixel_range and old_range != new_range:
        found.append('task.pixel_range differs')
    if stored.iter > runner.max_iters:
        found.append(f'it is already past step {runner.max_iters:,}')
    if stored.optimizer is None:
        found.append("the checkpoint lacks the optimiser's state, so it serves only as load_from")
    if _EMA in stored.extras and not any(isinstance(hook, EMAHook) for hook in runner.hooks):
        found.append('it was trained with an EMAHook')
    return found


def _restore_optimizer(wrapper: Any, context: RunContext, stored: Checkpoint) -> None:
    optimizer, parameters = wrapper.optimizer, dict(context.algorithm.named_parameters())
    states: dict[Any, Any] = stored.optimizer or {}
    if any(isinstance(key, int) for key in states):
        names = version_1_order(context.algorithm, stored.config['optim_wrapper'])
        states = {names[place]: state for place, state in states.items()}
    in_order = [parameter for group in optimizer.param_groups for parameter in group['params']]
    places = {parameter: place for place, parameter in enumerate(in_order)}
    whole = optimizer.state_dict()  # under a loss scaler, it has zero momentum already
    for name, state in states.items():
        parameter = parameters[name]
        whole['state'][places[parameter]] = {key: _laid_out_as(parameter, value) for key, value in state.items()}
    optimizer.load_state_dict(whole)
    if stored.loss_scaler and is_scaling(wrapper):
        wrapper.loss_scaler.load_state_dict(stored.loss_scaler)
    # Accumulated gradients carry the loss's scale, which another precision may lack.
    rescaling = (wrapper.loss_scaler.get_scale() if is_scaling(wrapper) else 1) / stored.loss_scaler.get('scale', 1)
    for name, gradient in stored.gradients.items():
        if rescaling == 1 or gradient.isfinite().all():
            parameters[name].grad = _laid_out_as(parameters[name], gradient * rescaling)


def _laid_out_as(parameter: Tensor, value: Any) -> Any:
    """Fused optimisers take a parameter's layout for its state's, and another device may have had another."""
    is_alike = isinstance(value, Tensor) and value.ndim and value.shape == parameter.shape
    return torch.empty_like(parameter).copy_(value) if is_alike else value


def _replay_schedules(schedulers: list[Any], steps: int, steps_per_episode: int) -> None:
    """Replayed, not restored, so that a longer run gets its own schedule."""
    by_step = [scheduler for scheduler in schedulers if not scheduler.by_epoch]
    by_episode = [scheduler for scheduler in schedulers if scheduler.by_epoch]
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Detected call of')  # a scheduler's step before the optimiser's first
        for step in range(1, steps + 1):
            for scheduler in by_step + (by_episode if step % steps_per_episode == 0 else []):
                scheduler.step()
