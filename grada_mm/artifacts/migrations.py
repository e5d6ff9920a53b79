"""What an earlier release stored, in today's terms."""

from typing import Any

# Version 1 read every deep image by the whole range of its type.
VERSION_1_PIXEL_RANGE: dict[str, tuple[float, float]] = {'integer': (0, 2**16), 'float': (0, 1)}
_REMOVED_TEACHER_KEYS = ('neighbours_weight',)
_JITTER_TRANSFORM_COUNT = 6


def migrate_stored_model(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a student file or a checkpoint."""
    config = content.get('config')
    if content['version'] < 2:
        _migrate_version_1(content)
    if config and content['version'] < 3:
        config['model'] = migrate_model(config['model'])
        if _get_teacher_type(config['model']) == 'EnsembleTeacher':
            content['state_dict'] |= _make_unfitted_teacher_state(content['state_dict'])
    return content


def _migrate_version_1(content: dict[str, Any]) -> None:
    content['preprocessing']['pixel_range'] = dict(VERSION_1_PIXEL_RANGE)
    if config := content.get('config'):
        config['task']['pixel_range'] = dict(VERSION_1_PIXEL_RANGE)
        if _get_teacher_type(config['model']) == 'GraphTeacher':
            content['losses'] = []  # the running episode's had other terms
            content['state_dict'] |= _make_empty_soft_labels()


def _make_empty_soft_labels() -> dict[str, Any]:
    import torch  # reading an export's pixel range does without it

    return {'soft_labels.key': torch.zeros(16, dtype=torch.uint8), 'soft_labels._extra_state': torch.empty(0)}


def _make_unfitted_teacher_state(state_dict: dict[str, Any]) -> dict[str, Any]:
    """Versions 1 and 2 did not store the teacher's fit, so it is fitted again to the same networks."""
    import torch

    state = {'teacher._extra_state': torch.empty(0, dtype=torch.uint8)}
    if 'teacher.tuned.is_tuned' in state_dict:
        state['teacher.tuned.uses_transform'] = torch.ones(_JITTER_TRANSFORM_COUNT, dtype=torch.bool)
    return state


def _get_teacher_type(model: Any) -> str | None:
    teacher = model.get('teacher') if isinstance(model, dict) else None
    return teacher.get('type') if isinstance(teacher, dict) else None


def migrate_model(model: Any) -> Any:
    """A stored `model` section without the settings of earlier teachers."""
    if _get_teacher_type(model) == 'GraphTeacher':
        kept = {key: value for key, value in model.items() if key not in ('first_share', 'threshold')}
        return kept | {'teacher': {'type': 'EnsembleTeacher'}}
    if _get_teacher_type(model) == 'EnsembleTeacher':
        return model | {
            'teacher': {key: value for key, value in model['teacher'].items() if key not in _REMOVED_TEACHER_KEYS}
        }
    return model
