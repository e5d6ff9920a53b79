"""From two folders to a deployable model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from grada_mm.apis.export import export
from grada_mm.apis.report import report
from grada_mm.artifacts.files import PathLike
from grada_mm.artifacts.runs import RunFolder
from grada_mm.errors import GradaError
from grada_mm.pipelines.adaptation.loading import AdaptationRequest, load_job
from grada_mm.pipelines.adaptation.pipeline import run_adaptation
from grada_mm.utils import compat
from grada_mm.utils.console import announce


def adapt(
    source: PathLike | None = None,
    target: PathLike | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    student: str | None = None,
    labelled: PathLike | None = None,
    seed: int | None = None,
    resume: bool = False,
    options: Mapping[str, Any] | None = None,
    max_latency: float | None = None,
    from_run: PathLike | None = None,
    encoders: str | Sequence[str] | None = None,
    class_prior: str | Path | Mapping[str, float] | None = None,
) -> RunFolder:
    """Train a student for the target, estimate its accuracy, export it and write a report.

    Under torchrun the ranks share the work, and the first writes the files.

    Args:
        source: The labelled images, in any input form.
        target: The images of the domain where the model will run.
        out: The output directory.
        config: A config in place of configs/adapt/folders.py.
        student: A timm backbone. By default the student is selected among `adaptation.candidates`.
        labelled: Labelled target images.
        seed: The value of `randomness.seed`.
        resume: Whether to continue from the last checkpoint in `out`.
        options: Config overrides, by dotted key.
        max_latency: The student's limit for one image with onnxruntime on this machine, in milliseconds.
        from_run: A finished run to continue, with its student, its labels and by default its source and target.
        encoders: Encoders to add to the teacher's: timm names, `hf-hub:` names, directories or registered classes.
        class_prior: The target's class frequencies: 'uniform', 'source', a file, or a number for each class name.

    Returns:
        The run's directory.

    Example:
        >>> run = grada_mm.adapt('photos', 'camera', 'out', class_prior='uniform')
        >>> run.results()['verdict']
    """
    compat.require_opencv()
    if out is None or (from_run is None and (source is None or target is None)):
        raise GradaError('adapt needs a source, a target and --out. With --from, the run supplies the first two.')
    encoders = [encoders] if isinstance(encoders, str) else encoders or ()
    request = AdaptationRequest(
        source,
        target,
        out,
        config,
        student,
        labelled,
        seed,
        resume,
        options or {},
        max_latency,
        from_run,
        encoders,
        class_prior,
    )
    job = load_job(request)
    has_written_results = run_adaptation(job)
    if has_written_results:
        announce('Exporting the student')
        export(job.directory.path)
        announce('Writing the report')
        report([job.directory.path], research=False)
    return job.directory
