"""Each stored object comes back as it was written."""

import json
from dataclasses import replace

import pytest
import torch
from helpers import same_weights

from grada_mm.artifacts.models import Checkpoint, StoredStudent
from grada_mm.artifacts.results import RunResult
from grada_mm.errors import GradaError


def test_a_result_is_its_file_and_can_be_amended(run, tmp_path):
    result = run.result()
    assert result.to_dict() == json.loads(run.metrics.read_text())
    assert result.training.episodes == 5 and all(name.endswith('accuracy') for name in result.scores)
    amended = replace(result, network='teacher')
    amended.write(tmp_path / 'metrics.json')
    assert RunResult.read(tmp_path / 'metrics.json') == amended


def test_a_checkpoint_holds_the_student_of_its_run(run, tmp_path):
    stored = Checkpoint.read(run.path).student
    stored.write(tmp_path / 'student.pth')
    assert stored.card == StoredStudent.read(run.path).card and same_weights(tmp_path / 'student.pth', run.student)


def test_a_missing_field_is_named(run, tmp_path):
    content = torch.load(run.student, weights_only=True)
    del content['classes']
    torch.save(content, tmp_path / 'student.pth')
    with pytest.raises(GradaError, match='it lacks classes'):
        StoredStudent.read(tmp_path / 'student.pth')
