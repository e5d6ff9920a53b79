"""Writing the student for timm or MMPretrain, once that library has read it back and given our answers."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from grada_mm.artifacts.files import PathLike, atomic_write, digest_file
from grada_mm.artifacts.models import StoredStudent
from grada_mm.artifacts.outputs import OutputFolder
from grada_mm.artifacts.runs import RunFolder
from grada_mm.datasets.depth import describe_ranges
from grada_mm.datasets.images import centre_crop
from grada_mm.errors import GradaError
from grada_mm.inference import mmpretrain_export, timm_export
from grada_mm.inference.conversion import Conversion, Inexpressible, Library, noise
from grada_mm.inference.deployed import Deployed
from grada_mm.inference.onnx_export import CHECKED_IMAGES, TOLERANCE, Export, ExportedFile, sample_pixels

LIBRARIES: dict[str, Library] = {'timm': timm_export, 'mmpretrain': mmpretrain_export}
INEXACT_CHECKED_IMAGES, LEAST_AGREEMENT = 200, 99.0  # where only the labels can be compared
_BATCH_SIZE = 32


@dataclass(frozen=True)
class LibraryExport(Export):
    """Its one file is the folder."""

    notes: list[str]

    def __str__(self) -> str:
        return '\n'.join([super().__str__(), *self.notes])


class _ExportFolder(OutputFolder):
    def _is_own(self, file: Path, recorded: dict[str, str | None]) -> bool:
        """Only the ledger counts: this config.py is not a run's, which may be edited and still replaced."""
        name = self._name(file)
        return name in recorded and file.is_file() and recorded[name] in (None, digest_file(file))


def export_for_library(
    name: str, run: PathLike, out: PathLike | None = None, images: PathLike | None = None
) -> LibraryExport:
    """Check the export on the run's target or on `images`, and write it only if it passes."""
    library, home = LIBRARIES[name], RunFolder(run if Path(run).is_dir() else Path(run).parent)
    folder = _ExportFolder(out or home.path / name)
    if folder.is_run:
        raise GradaError(f'{folder.path} holds a run. This format needs a folder of its own: {folder.path / name}.')
    folder.check(library.FILES, [run])
    stored = StoredStudent.read(run)
    deployed = Deployed(replace(stored, calibration=None))
    resize, crop = deployed.preprocessing['resize'], deployed.preprocessing['crop']
    pixels = sample_pixels(home, images, deployed.preprocessing | {'crop': resize}, INEXACT_CHECKED_IMAGES)
    try:
        conversion = library.convert(deployed, None if pixels is None else centre_crop(pixels[:CHECKED_IMAGES], crop))
    except Inexpressible as error:
        raise GradaError(f'--format {name} cannot express {error}. {library.WAY_OUT}') from None

    notes = list(conversion.caveats)
    if pixels is None:
        pixels = noise(resize)
        notes.append("The run's target images are not there, so noise stood in for them. Give some with --images.")
    checked = pixels if conversion.caveats else pixels[:CHECKED_IMAGES]
    agreement, difference = _compare(library, conversion, deployed, checked)
    if conversion.caveats and agreement < LEAST_AGREEMENT:
        problem = f'gives our label for only {agreement:.1f}% of {len(checked)} images'
        raise GradaError(' '.join([f'The {name} model {problem}; it was not written.', *notes, library.WAY_OUT]))
    if not difference <= (1 if conversion.caveats else TOLERANCE):
        problem = f'probabilities differ from ours by {difference:.3g}'
        raise GradaError(f"The {name} model's {problem}; it was not written. {library.WAY_OUT}")

    _write(folder, conversion, library)
    if conversion.caveats:
        notes.append(f'The probabilities differ from ours by up to {difference:.2g}.')
    if stored.calibration:
        notes.append(f'{name} gives the same labels, but no calibrated confidence and no familiarity. ONNX has both.')
    if ranges := deployed.preprocessing['pixel_range']:
        notes.append(f'{name} reads 8-bit images. Scale deeper ones first; the student read {describe_ranges(ranges)}.')
    megabytes = sum(map(len, conversion.files.values())) / 1e6
    return LibraryExport([ExportedFile(str(folder.path), megabytes, agreement, difference, len(checked))], notes)


def _compare(library: Library, conversion: Conversion, deployed: Deployed, pixels: np.ndarray) -> tuple[float, float]:
    """The percentage of equal labels, and the largest difference between probabilities."""
    batches = np.split(pixels, range(_BATCH_SIZE, len(pixels), _BATCH_SIZE))
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in conversion.files.items():
            Path(scratch, name).write_bytes(content)
        try:
            predict = library.load(Path(scratch))
            theirs = np.concatenate([predict(batch) for batch in batches])
        except Exception as error:  # each network fails in its own way
            problem = f'{type(error).__name__}: {str(error)[:300]}'
            raise GradaError(f'The export does not run ({problem}); it was not written. {library.WAY_OUT}') from error
    crop = deployed.preprocessing['crop']
    ours = np.concatenate([deployed.probabilities(centre_crop(batch, crop)) for batch in batches])
    return 100 * float((ours.argmax(1) == theirs.argmax(1)).mean()), float(np.abs(ours - theirs).max())


def _write(folder: OutputFolder, conversion: Conversion, library: Library) -> None:
    with folder.writing(*(folder.path / name for name in conversion.files)):
        for name, content in conversion.files.items():
            with atomic_write(folder.path / name) as file:
                file.write(content)
    folder.remove([name for name in library.FILES if name not in conversion.files])  # an earlier student's
