"""No output replaces an input, a run's file or a file of the user's."""

import os
import shutil
import stat

import pytest
import torch
from helpers import CNN, read_csv, tiny_train

import grada_mm
from grada_mm.artifacts.files import atomic_write, write_text
from grada_mm.errors import GradaError


@pytest.mark.parametrize('name', ['student.pth', 'metrics.json', 'predictions.csv'])
def test_predict_spares_a_runs_files(name, run, data):
    with pytest.raises(GradaError, match='overwrit'):
        grada_mm.predict(run.path, data['target'], run.path / name)


def test_predict_spares_images(run, data, tmp_path):
    with pytest.raises(GradaError, match='overwrit'):
        grada_mm.predict(run.path, data['target'], data['target'] / 'ant' / '0.png')
    assert len(read_csv(grada_mm.predict(run.path, data['target'], tmp_path / 'out.csv'))) == 25


def test_an_extended_run_drops_its_report(run, data, tmp_path):
    page = grada_mm.report(shutil.copytree(run.path, tmp_path / 'run'), quick=True)
    with pytest.raises(GradaError, match='another run'):
        grada_mm.report(run.path, page.parent, quick=True)
    tiny_train('grada', page.parent, data, {'train_cfg.episodes': 6}, resume=True)
    assert not page.exists()


def test_the_users_files_and_an_input_list_are_spared(run, data, tmp_path):
    listed = tmp_path / 'shots.csv'
    listed.write_text(content := f'path,label\n{data["target"] / "ant" / "0.png"},ant\n')
    (tmp_path / 'report.html').write_text('mine')
    for action in (
        lambda: grada_mm.predict(run.path, listed, listed),
        lambda: tiny_train('grada', tmp_path, data, labelled=listed),
        lambda: grada_mm.report(run.path, tmp_path, quick=True),
    ):
        with pytest.raises(GradaError, match='would be overwritten'):
            action()
    assert listed.read_text() == content and (tmp_path / 'report.html').read_text() == 'mine'


def test_a_link_is_followed_and_a_mode_is_kept(tmp_path):
    private, link = tmp_path / 'private.csv', tmp_path / 'link.csv'
    private.touch(0o600)
    link.symlink_to(private)
    write_text(link, 'new')
    assert link.is_symlink() and private.read_text() == 'new' and stat.S_IMODE(private.stat().st_mode) == 0o600


def test_a_pipe_and_standard_output_are_written_to(run, data, tmp_path, capfd):
    os.mkfifo(pipe := tmp_path / 'pipe')
    image = data['target'] / 'ant' / '0.png'
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        grada_mm.predict(run.student, image, pipe)
        assert reader.read().startswith(f'path,label,confidence,flag\n{image},') and pipe.is_fifo()
    grada_mm.predict(run.student, image, '/dev/stdout')
    assert f'{image},' in capfd.readouterr().out


def test_of_two_writers_one_whole_file_wins(tmp_path):
    with atomic_write(tmp_path / 'out') as first:
        first.write(b'first')
        write_text(tmp_path / 'out', 'the second, which is longer')
    assert [file.read_text() for file in tmp_path.iterdir()] == ['first']


def test_what_trains_can_be_loaded_or_is_refused_first(data, tmp_path):
    def train(layer):
        options = {'model.student.backbone': CNN | {'model_args': {'act_layer': layer}}, 'train_cfg.episodes': 1}
        return tiny_train('source_only', tmp_path, data, options)

    with pytest.raises(GradaError, match="act_layer='elu'"):
        train(torch.nn.ELU)
    assert len(grada_mm.Inferencer(train('elu').student)(data['target'])) == 25


def test_an_mmpretrain_student_with_an_elu_loads(data, tmp_path):
    backbone = {'type': 'mmpretrain.MobileNetV2', 'widen_factor': 0.1, 'out_indices': (2,), 'act_cfg': {'type': 'ELU'}}
    run = tiny_train('source_only', tmp_path, data, {'model.student.backbone': backbone, 'train_cfg.episodes': 1})
    assert len(grada_mm.Inferencer(run.student)(data['target'])) == 25
