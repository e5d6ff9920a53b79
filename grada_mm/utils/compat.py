"""Workarounds for the OpenMMLab stack on current Python and PyTorch."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

from grada_mm.errors import GradaError


def require_opencv() -> None:
    """MMEngine imports OpenCV, whose default build needs libraries that servers lack."""
    try:
        import_module('cv2')
    except ImportError as error:
        raise GradaError(
            f'OpenCV does not load ({error}). On a machine without a display, use its headless build:\n'
            '  pip uninstall -y opencv-python opencv-python-headless && pip install opencv-python-headless'
        ) from error


def mend_mmengine() -> None:
    """Its Runner calls `pkgutil.find_loader`, which Python no longer has. Other modules keep the real `pkgutil`."""
    vars(import_module('mmengine.utils.dl_utils.misc'))['pkgutil'] = SimpleNamespace(find_loader=find_spec)


def import_mmpretrain(package: str) -> None:
    """Register a package of MMPretrain's without its multimodal parts, which fail to import beside transformers 5."""
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # mmcv-lite reports operators that no backbone uses
        from mmpretrain.utils import dependency

        was_multimodal, dependency.WITH_MULTIMODAL = dependency.WITH_MULTIMODAL, False
        try:
            import_module(f'mmpretrain.{package}')
        finally:
            dependency.WITH_MULTIMODAL = was_multimodal


def import_mmpretrain_models() -> None:
    import_mmpretrain('models')
