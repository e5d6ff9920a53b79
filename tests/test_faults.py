"""A run survives being killed, and refuses what would harm it."""

import errno
import gc
import os
import shutil
import signal

import pytest
import torch
from forked import run_alone, run_on_two_ranks
from helpers import arguments, config_of, hook, log_of, make_image, same_weights, tiny_train
from probes import Callback

import grada_mm
from grada_mm.artifacts.models import Checkpoint
from grada_mm.artifacts.runs import RunFolder, exclusive
from grada_mm.errors import GradaError

FIVE = {'train_cfg.episodes': 5}
KILL_WHILE_WRITING = """
import os, signal
replace, left = os.replace, [{count}]
def die(old, new):
    left[0] -= str(new).endswith({suffix!r})
    if not left[0]:
        os.truncate(old, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    replace(old, new)
os.replace = die
"""


def command(data, folder, options):
    return ['train', config_of('grada'), '--work-dir', folder, '--resume', *arguments('grada', data, FIVE | options)]


@pytest.mark.cpu
def test_sigkill_anywhere_then_resume_equals_an_unbroken_run(data, run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    folder, env = RunFolder(tmp_path / 'run'), {'GRADA_CACHE': str(tmp_path / 'cache')}
    for number, (suffix, count, saved) in enumerate(
        [('.u8', 2, []), ('.pth', 3, [3, 6]), ('student.pth', 1, [12, 15])]
    ):
        (tmp_path / f'kill{number}.py').write_text(KILL_WHILE_WRITING.format(suffix=suffix, count=count))
        code, _ = run_alone(*command(data, folder.path, {'custom_imports': {'imports': [f'kill{number}']}}), env=env)
        assert code == -signal.SIGKILL
        assert folder.checkpoints() == list(map(folder.checkpoint, saved)) and not folder.metrics.exists()
    assert run_alone(*command(data, folder.path, {}), env=env)[0] == 0
    assert same_weights(run.student, folder.student) and run.predictions.read_text() == folder.predictions.read_text()
    assert not list(tmp_path.rglob('*.partial')) and 'starting from scratch' in log_of(folder)


def test_ctrl_c_saves_first(data, tmp_path):
    code, output = run_alone(*command(data, tmp_path, hook('Signal', step=4, name='SIGINT')))
    assert code == 128 + signal.SIGINT and '--resume' in output and 'Traceback' not in output
    assert RunFolder(tmp_path).pointer.read_text() == str(tmp_path / 'iter_4.pth')


@pytest.mark.cpu
def test_a_dead_node_ends_the_other_and_both_resume_exactly(data, tmp_path):
    def on_two_nodes(folder, options):
        return run_on_two_ranks(*command(data, folder, options | {'train_cfg.episodes': 3}))

    assert [code for code, _ in on_two_nodes(tmp_path / 'whole', {})] == [0, 0]
    code, output = on_two_nodes(tmp_path / 'broken', hook('Signal', step=5, name='SIGKILL', rank=1))[0]
    assert code and 'Lost another rank' in output
    assert 'Stopped after step 8' in on_two_nodes(tmp_path / 'broken', hook('Signal', step=8, rank=1))[0][1]
    on_two_nodes(tmp_path / 'broken', {})
    assert same_weights(tmp_path / 'whole' / 'student.pth', tmp_path / 'broken' / 'student.pth')


def during_second_episode(action, data, folder, message):
    Callback.function = lambda runner, batches: runner.iter == 3 and action(runner)
    with pytest.raises(GradaError, match=message):
        tiny_train('grada', folder, data, hook('Callback') | {'default_hooks.checkpoint.max_keep_ckpts': 1})
    assert Checkpoint.read(folder).iter == 3


def test_a_full_disk_keeps_the_last_checkpoint(data, tmp_path, monkeypatch):
    fsync = os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, 'No space left on device')
        fsync(descriptor)

    during_second_episode(lambda _: monkeypatch.setattr(os, 'fsync', full), data, tmp_path, 'iter_6.pth: No space left')


def test_a_nan_stops_the_run_and_is_named(data, tmp_path):
    def poison(runner):
        runner.model.mcc_loss.weight = float('nan')

    during_second_episode(poison, data, tmp_path, 'teacher_mcc is NaN or infinite at step 1 of episode 2')


def test_an_image_that_turns_unreadable_is_named(data, tmp_path, monkeypatch):
    monkeypatch.setenv('GRADA_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setenv('GRADA_CACHE_GB', '0')
    target = shutil.copytree(data['target'], tmp_path / 'target')
    during_second_episode(
        lambda _: (target / 'bee' / '3.png').unlink(), data | {'target': target}, tmp_path / 'run', 'bee/3.png'
    )


def test_a_run_is_never_overwritten_or_shared(data, run, tmp_path):
    with pytest.raises(GradaError, match='already holds a run'):
        tiny_train('grada', run.path, data)
    with exclusive(tmp_path / 'busy'):
        assert 'Another process' in run_alone(*command(data, tmp_path / 'busy', {}))[1]
    for name in ('predictions.csv', 'config.py'):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).write_text('mine')
        with pytest.raises(GradaError, match='would be overwritten'):
            tiny_train('grada', tmp_path / name, data, resume=True)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'model.threshold': 0.5}, 'model.threshold was 0.35 and is now 0.5'),
        ({'randomness.seed': 1}, 'randomness.seed was 0'),
        ({'task.shots': 1}, 'the shots has other images'),
        ({'train_cfg.episodes': 2}, 'already past step 6'),
    ],
)
def test_resuming_with_a_change_names_it(options, message, data, run):
    before = run.config.read_text()
    with pytest.raises(GradaError, match=message):
        tiny_train('grada', run.path, data, FIVE | options, resume=True)
    assert run.config.read_text() == before and run.metrics.exists()


@pytest.mark.cpu
def test_moved_data_and_a_longer_schedule_resume_but_changed_data_does_not(data, run, tmp_path):
    tiny_train('grada', tmp_path / 'run', data)
    moved = data | {'target': shutil.copytree(data['target'], tmp_path / 'moved')}
    assert same_weights(tiny_train('grada', tmp_path / 'run', moved, FIVE, resume=True).student, run.student)
    make_image(tmp_path / 'moved' / 'ant' / '0.png', seed=99)
    with pytest.raises(GradaError, match='the target has other images'):
        tiny_train('grada', tmp_path / 'run', moved, FIVE, resume=True)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_bad_checkpoints_are_refused_and_run_nothing(run, tmp_path):
    good, content, marker = torch.load(run.student, weights_only=True), run.student.read_bytes(), tmp_path / 'ran'
    middle = len(content) // 2
    cases = [
        (content[:middle], 'truncated'),
        (
            content[:middle] + bytes(255 - byte for byte in content[middle : middle + 200]) + content[middle + 200 :],
            'damaged',
        ),
        (good['state_dict'], 'not a grada-mm'),
        (good | {'version': 3}, 'version 3'),
        (good | {'classes': Payload(marker)}, 'not a grada-mm'),
        (
            good | {'student': good['student'] | {'backbone': {'type': 'os.makedirs', 'name': str(marker)}}},
            'not a registered',
        ),
        (good | {'state_dict': dict(list(good['state_dict'].items())[1:])}, 'do not match'),
    ]
    for case, message in cases:
        file = tmp_path / 'student.pth'
        file.write_bytes(case) if isinstance(case, bytes) else torch.save(case, file)
        with pytest.raises(GradaError, match=message):
            grada_mm.Inferencer(file)
    assert not marker.exists()


@pytest.mark.parametrize('key', ['val_evaluator', 'task', 'model'])
def test_a_config_inside_a_checkpoint_runs_nothing(key, run, tmp_path):
    stored, call = (
        torch.load(run.last_checkpoint(), weights_only=True),
        {'type': 'os.makedirs', 'name': str(tmp_path / 'ran')},
    )
    changed = {'val_evaluator': [call], 'task': {'type': call['type']}, 'model': {'mcc_loss': call}}[key]
    stored['config'][key] = changed if key == 'val_evaluator' else stored['config'][key] | changed
    torch.save(stored, tmp_path / 'iter_15.pth')
    with pytest.raises(GradaError, match='os.makedirs'):
        grada_mm.audit(tmp_path)
    assert not (tmp_path / 'ran').exists()


def test_a_run_folders_config_is_never_executed(run, tmp_path):
    copy = RunFolder(shutil.copytree(run.path, tmp_path / 'copy'))
    copy.config.write_text('raise SystemExit')
    assert grada_mm.audit(copy.path)['images'] == 25 and grada_mm.report(copy.path, quick=True).is_file()


def test_a_checkpoint_for_another_model_or_other_classes_gives_no_score(run, data, tmp_path):
    with pytest.raises(GradaError, match='does not match the config'):
        grada_mm.test(config_of('grada'), run.student, **data)
    source = shutil.copytree(data['source'], tmp_path / 'source')
    make_image(source / 'dog' / '0.png')
    with pytest.raises(GradaError, match='different classes: dog'):
        grada_mm.test(run.config, run.student, source=source)


def test_memory_stays_flat_over_40_episodes_and_checkpoints_are_pruned(data, tmp_path):
    held = []

    def count(runner, batches):
        if runner.iter in (10, 39):
            gc.collect()
            held.append(
                sum(item.nbytes for item in gc.get_objects() if type(item) is torch.Tensor and not item.is_meta)
            )

    Callback.function = count
    run = tiny_train(
        'grada', tmp_path, data, hook('Callback') | {'train_cfg.episodes': 40, 'train_cfg.steps_per_episode': 1}
    )
    assert held[1] <= held[0] and run.checkpoints() == [run.checkpoint(39), run.checkpoint(40)]
