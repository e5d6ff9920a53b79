"""Each method's updates, and each ablation's switch, seen in real training steps."""

import json
import re
from contextlib import suppress

import numpy as np
import pytest
import torch
from helpers import CNN, ROOT, TINY, VIT, hook, log_of, make_image, options_of, python_blocks, same_weights, tiny_train
from PIL import Image
from probes import Callback

import grada_mm
from grada_mm.errors import GradaError
from grada_mm.models.losses import entropy
from grada_mm.registry import MODELS
from grada_mm.structures import Progress

pytestmark = pytest.mark.cpu


class Enough(Exception):
    pass


def first_step(method, data, folder, options=None, step=0):
    """The algorithm and its batches, as they are at one step."""
    found = []

    def stop(runner, batches):
        if runner.iter == step:
            found.extend([runner.model, batches])
            raise Enough

    Callback.function = stop
    with suppress(Enough):
        tiny_train(method, folder, data, hook('Callback') | (options or {}))
    return found


def reached(loss, modules):
    def moves(module):
        gradients = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True, materialize_grads=True)
        return any(gradient.any() for gradient in gradients)

    return {name for name, module in modules.items() if moves(module)}


@pytest.mark.parametrize(('phase', 'other'), [('source', 'target'), ('target', 'source')])
def test_what_each_dark_phase_updates(phase, other, data, tmp_path):
    model, batches = first_step('dark', data, tmp_path)
    parts = {'backbone': model.student.backbone, **dict(model.student.head.named_children())}
    updates = {name: reached(loss, parts) for name, loss in model(phase, batches, Progress(0, 0)).items()}
    own = {f'{phase}_{name}': {'backbone', phase} for name in ('ce', 'wcc', 'scc', 'bridge')}
    assert updates == own | {f'{phase}_distilling': {'backbone', other}}
    assert batches['source'].labels.bincount().tolist() == [3] * 3
    assert batches['target'].labels.bincount().tolist() == [2] * 3 and (batches['unlabelled'].labels == -1).all()


def test_dark_without_labelled_target_images_is_an_error(data, tmp_path):
    with pytest.raises(GradaError, match='DARK needs labelled target images'):
        tiny_train('dark', tmp_path, data, {'task.shots': 0})


@pytest.mark.parametrize('method', ['grada', 'kd'])
def test_no_gradient_passes_between_teacher_and_student(method, data, tmp_path):
    model, batches = first_step(method, data, tmp_path, step=3)
    losses = model('main', batches, Progress(1, 0.5))
    assert 'teacher_mcc' in losses and batches['labelled'].from_target.any()
    for name, loss in losses.items():
        assert reached(loss, {'teacher': model.teacher, 'student': model.student}) == {name.partition('_')[0]}


def test_mme_raises_entropy_with_the_last_layer_and_lowers_it_with_the_rest(data, tmp_path):
    model, batches = first_step('mme', data, tmp_path)
    parameters = [model.student.head.classify.weight, model.student.head.project.weight]
    ours = torch.autograd.grad(model('minimax', batches, Progress(0, 0))['student_minimax'], parameters)
    last, rest = torch.autograd.grad(entropy(model.student(batches['target'].images)).mean(), parameters)
    torch.testing.assert_close(ours, (-0.1 * last, 0.1 * rest))


def test_the_schedule_is_the_papers(data, tmp_path):
    rates = []
    Callback.function = lambda runner, batches: rates.append(sorted(runner.optim_wrapper.get_lr()['lr']))
    tiny_train(
        'mme', tmp_path, data, hook('Callback') | {'param_scheduler.0.gamma': 0.5, 'optim_wrapper.optimizer.lr': 1e-3}
    )
    assert rates == [pytest.approx([rate * (1 + 0.5 * n) ** -0.75 for rate in (1e-3, 1e-2)]) for n in range(9)]


def test_an_episode_in_which_nothing_passes_trains_on_and_says_so(data, tmp_path):
    run = tiny_train('grada', tmp_path, data, {'model.threshold': 1.1})
    line = r'Episode 3/3 .* passed 0/25 \(.* trains on the labelled data alone\)  teacher .*%  student .*%  time left'
    assert re.search(line, log_of(run))


def test_adapting_beats_source_only_under_a_red_tint(data, tmp_path):
    """The classes differ by a raised channel, and the target's camera adds more red than that to every image."""
    for colour, name in enumerate(('ant', 'bee', 'cat')):
        for number in range(8):
            file = make_image(tmp_path / 'target' / name / f'{number}.png', colour, [3, colour, number])
            Image.fromarray(np.array(Image.open(file)) // 3 + np.uint8([75, 20, 20])).save(file)
    task, options = data | {'target': tmp_path / 'target'}, {'train_cfg.episodes': 1, 'train_cfg.steps_per_episode': 20}
    alone = tiny_train('source_only', tmp_path / 'alone', task, options)
    tuning = {'model.tuning.steps': 30, 'model.tuning.lr': 3e-3}
    adapted = tiny_train('grada_plus', tmp_path / 'adapted', task, options | tuning)
    assert grada_mm.test(alone.config, alone.student, target=data['source'])['accuracy'] > 90  # it did learn
    assert adapted.results()['accuracy'] > alone.results()['accuracy'] + 30


def test_a_grada_plus_student_learns(data, tmp_path):
    options = {'train_cfg.episodes': 2, 'train_cfg.steps_per_episode': 25}
    assert tiny_train('grada_plus', tmp_path, data, options).results()['accuracy'] > 90


def test_the_docs_example_of_a_teacher_runs(data, tmp_path, monkeypatch):
    module, config = python_blocks('extending.md')[2:4]
    (tmp_path / 'nearest_colour.py').write_text(module)
    (tmp_path / 'config.py').write_text(config)
    monkeypatch.syspath_prepend(tmp_path)
    run = grada_mm.train(tmp_path / 'config.py', TINY | {'train_cfg.episodes': 1}, work_dir=tmp_path / 'run', **data)
    assert run.results()['teacher_accuracy'] == 100


def test_the_docs_example_of_mmpretrains_parts_runs(data, tmp_path):
    (config,) = [block for block in python_blocks('configs.md') if 'neck=' in block]
    (tmp_path / 'config.py').write_text(config.replace('photos', str(data['source'])).replace('128', '32'))
    options = options_of('grada', {'train_cfg.episodes': 1})
    results = grada_mm.train(
        tmp_path / 'config.py', options, work_dir=tmp_path / 'run', target=data['target']
    ).results()
    assert results['accuracy/top1'] == pytest.approx(results['accuracy']) and 'single-label/recall' in results


def test_the_docs_example_of_a_new_method_runs(data, tmp_path, monkeypatch):
    module, config = python_blocks('extending.md')[:2]
    (tmp_path / 'entropy_min.py').write_text(module)
    (tmp_path / 'entropy_min_r18.py').write_text(config)
    monkeypatch.syspath_prepend(tmp_path)
    run = grada_mm.train(tmp_path / 'entropy_min_r18.py', TINY, work_dir=tmp_path / 'run', **data)
    assert losses_of(run)[-1]['student_entropy'] > 0


def losses_of(run):
    return [entry['losses'] for entry in json.loads(run.history.read_text())['episodes']]


def ablate(file, data, folder):
    """Run an ablation's own config, with small networks of the same kinds."""
    model = grada_mm.load_config(file)['model']
    options = options_of('source_only') | {'task.benchmark': 'folders', 'task.shots': 2, 'train_cfg.episodes': 2}
    options |= {'train_cfg.steps_per_episode': 2}
    options |= {'model.threshold': 0.0} if 'threshold' in model else {}
    for who in {'student', 'teacher'} & model.keys():
        options[f'model.{who}.backbone'] = VIT if 'vit' in model[who]['backbone']['name'] else CNN
    if 'case1' in file.name or 'case5' in file.name:
        options['model.distilling_loss.hard_threshold'] = 0.4  # an untrained network never reaches 0.9
    seen = set()
    Callback.function = lambda runner, batches: seen.update(
        name for name, batch in batches.items() if (batch.from_target & (batch.labels >= 0)).any()
    )
    run = grada_mm.train(file, options | hook('Callback'), work_dir=folder / file.stem, **data)
    return run, set(losses_of(run)[-1]), seen


def ablations(method, pattern):
    files = sorted((ROOT / 'configs' / method / 'ablations').glob(pattern))
    assert files
    return files


@pytest.mark.parametrize('benchmark_name', ['office_home', 'domainnet126'])
def test_table_3(benchmark_name, data, tmp_path):
    runs, terms, taught = zip(
        *(ablate(file, data, tmp_path) for file in ablations('grada', f's?_{benchmark_name}*')), strict=True
    )
    alone, teacher = {'student_ce'}, {'student_ce', 'teacher_ce', 'teacher_edge'}
    assert terms == (alone, alone, alone | {'student_mcc'}, teacher, teacher, teacher | {'teacher_mcc'})
    assert taught == (set(), *[{'labelled'}] * 5)  # in S4 the teacher's own stream has no pseudo-label
    assert losses_of(runs[3])[1]['teacher_ce'] != losses_of(runs[4])[1]['teacher_ce']
    assert all(not name.endswith('mcc') for run in runs for name in losses_of(run)[0])


MILLIONS = {'r18': 11, 'r34': 21, 'r50': 24, 'r101': 43, 'vit_tiny': 6, 'vit_base': 86}


def backbone_sizes(file):
    """Millions of parameters in the teacher's and the student's backbone, as the config builds them."""
    random = {f'model.{who}.backbone.pretrained': False for who in ('teacher', 'student')}
    with torch.device('meta'):
        model = MODELS.build(grada_mm.load_config(file, random).model, default_args={'num_classes': 2, 'crop': 224})
    backbones = (model.teacher.backbone, model.student.backbone)
    return [round(sum(parameter.numel() for parameter in each.parameters()) / 1e6) for each in backbones]


def test_table_4(data, tmp_path):
    for file, name, graph in zip(ablations('grada', 'p?_*'), ('r101', 'vit_base') * 2, (0, 0, 1, 1), strict=True):
        assert backbone_sizes(file)[0] == MILLIONS[name]
        assert ('teacher_edge' in ablate(file, data, tmp_path)[1]) == graph


@pytest.mark.parametrize('file', ablations('grada', 'pair_*'), ids=lambda file: file.stem)
def test_tables_14_and_15(file):
    names = re.fullmatch('pair_(.*)_to_(.*)_office_home', file.stem).groups()
    assert backbone_sizes(file) == [MILLIONS[name] for name in names]


def test_darks_tables_8_to_10(data, tmp_path):
    files = ablations('dark', '*.py')
    outcomes = {file.name.partition('_')[0]: ablate(file, data, tmp_path) for file in files}
    assert len(outcomes) == 10
    for name, (run, terms, _) in outcomes.items():
        assert ('source_wcc' in terms) == (name not in ('case1', 'case2', 'case3', 'case4'))
        assert all(name == other or not same_weights(run.student, outcomes[other][0].student) for other in outcomes)
    first = {name: losses_of(outcome[0])[0] for name, outcome in outcomes.items()}
    assert first['case3']['source_distilling'] > first['case4']['source_distilling']  # SDWR is below 1
    assert first['linear']['source_scc'] > first['case8']['source_scc']


def test_the_other_distillation_losses(data, tmp_path):
    files = [ROOT / 'configs' / 'kd' / 'office_home_r50.py', *ablations('kd', '*.py')]
    assert len({losses_of(ablate(file, data, tmp_path)[0])[0]['student_kd'] for file in files}) == 3
