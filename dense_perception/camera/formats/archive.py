"""The `calibrationdata.tar.gz` that the SAVE button of `camera_calibration` writes, with its images and results."""

import tarfile
import zlib
from pathlib import Path

from ...core.errors import InputError
from ...core.files import MAX_FILE_SIZE_MB, check_file_size
from .document import CalibrationDocument

RESULT_FILE_NAMES = ("left.yaml", "right.yaml", "ost.yaml")  # the first two for a pair, the last for a single camera


def read_archive(path: Path) -> list[CalibrationDocument]:
    """Return the left and right cameras' documents, or the single camera's."""
    documents = {}
    with check_file_size(path, "calibration archive").open("rb") as file:
        try:
            with tarfile.open(fileobj=file, mode="r|*") as archive:
                for member in archive:
                    name, is_within_limit = Path(member.name).name, member.size <= MAX_FILE_SIZE_MB["calibration"] * 1e6
                    if (
                        name in RESULT_FILE_NAMES
                        and is_within_limit
                        and member.isfile()
                        and (content := archive.extractfile(member))
                    ):
                        documents[name] = CalibrationDocument(path / name, content.read())
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is truncated or damaged: {error}") from None
    if not documents:
        raise InputError(f"{path} contains none of {', '.join(RESULT_FILE_NAMES)}")
    return [documents[name] for name in RESULT_FILE_NAMES if name in documents][:2]
