"""The content of a run's ratings.json: what the label-free scorers made of its student."""

from dataclasses import asdict, dataclass

from grada_mm.artifacts.files import PathLike, read_json, stamp, write_json
from grada_mm.errors import GradaError


@dataclass(frozen=True)
class Ratings:
    student: str  # a digest of student.pth
    values: dict[str, float | None]  # by a scorer's name, arguments and a digest of its code

    @classmethod
    def read(cls, path: PathLike) -> Ratings:
        content = read_json(path, 'ratings')
        try:
            return cls(content['student'], dict(content['values']))
        except (KeyError, TypeError, ValueError) as error:
            raise GradaError(f'{path} is damaged: {error}.') from error

    def write(self, path: PathLike) -> None:
        write_json(path, stamp('ratings') | asdict(self))

    def of(self, student: str) -> dict[str, float | None]:
        """The values, if they are this student's."""
        return dict(self.values) if student == self.student else {}
