"""Between a run's plain settings and the config that MMEngine's Runner takes, which repeats some of them."""

from typing import Any

import xxhash
from mmengine import Config

Settings = dict[str, Any]

# The Runner adds a hook under each of these names, unless the config has None there.
_STOCK_HOOKS = {
    'runtime_info': {'type': 'RuntimeInfoHook'},
    'timer': {'type': 'IterTimerHook'},
    'sampler_seed': None,
    'logger': None,
    'param_scheduler': None,
    'checkpoint': None,
}
_RUNNER_KEYS = ('val_cfg', 'test_cfg', 'val_dataloader', 'test_dataloader', 'data_preprocessor', 'model_wrapper_cfg')
_LAUNCH_KEYS = ('experiment_name', 'launcher', 'env_cfg')
_SIZES = ('num_classes', 'crop')


def runner_config(settings: Settings, num_classes: int | None = None) -> Config:
    """The Runner builds the model before any data, so without `num_classes` its preprocessor reads the task's."""
    hooks = {name: hook for name, hook in settings['default_hooks'].items() if hook or name in _STOCK_HOOKS}
    unused = settings['hardware'].get('find_unused_parameters', False)
    derived = {
        'default_hooks': _STOCK_HOOKS | hooks,
        'val_cfg': {'type': 'TargetValLoop'},
        'test_cfg': {'type': 'TargetTestLoop'},
        'val_dataloader': {},  # the loops take their images from the task
        'test_dataloader': {},
        'model_wrapper_cfg': {'type': 'grada_mm.PhaseParallel', 'find_unused_parameters': unused},
        'experiment_name': f'{settings["name"]}_{xxhash.xxh32_hexdigest(ascii(settings["work_dir"]).encode())}',
    }
    config = Config(settings | derived, format_python_code=False)
    if num_classes is None:  # shared, not copied, so that later edits to the task and the crop reach the model
        config.data_preprocessor = {'type': 'TaskPreprocessor', 'task': config.task, 'loader': config.train_dataloader}
    else:
        config.model.update(num_classes=num_classes, crop=config.train_dataloader.crop)
    return config


def settings_of(config: Config) -> Settings:
    settings = {key: value for key, value in config.to_dict().items() if key not in (*_RUNNER_KEYS, *_LAUNCH_KEYS)}
    settings['model'] = {key: value for key, value in settings['model'].items() if key not in _SIZES}
    return settings


def is_deterministic(settings: Settings) -> bool:
    return bool(settings['randomness'].get('deterministic'))
