"""The order of `adapt`'s stages."""

from grada_mm.artifacts.models import slim_checkpoints
from grada_mm.artifacts.runs import exclusive
from grada_mm.pipelines.adaptation.assessment import assess_student
from grada_mm.pipelines.adaptation.candidates import list_candidates
from grada_mm.pipelines.adaptation.loading import AdaptationJob
from grada_mm.pipelines.adaptation.student_selection import StudentSelection, check_latency, select_student
from grada_mm.pipelines.adaptation.student_training import train_student
from grada_mm.pipelines.adaptation.teacher_fitting import fit_teacher
from grada_mm.utils import distributed
from grada_mm.utils.process import undoing_runner_setup


def run_adaptation(job: AdaptationJob) -> bool:
    """Run the stages up to the results. Returns whether this process wrote them, which only the first rank does.

    Every stage is deterministic, so a run that is interrupted before its first checkpoint resumes by repeating them.
    """
    hardware = job.hardware
    with distributed.process_group(distributed.found_launcher(), hardware), undoing_runner_setup(hardware.device):
        candidates = list_candidates(job)
        allowed = check_latency(job, candidates)
        if job.has_fixed_student:
            fitted, selection = None, StudentSelection.from_job(job)
        else:
            fitted = fit_teacher(job)
            selection = select_student(job, fitted, candidates, allowed)
        outputs = assess_student(job, train_student(job, fitted, selection))
        if distributed.rank():
            return False
    with exclusive(job.directory.path):
        outputs.write(job.directory)
        slim_checkpoints(job.directory)
    return True
