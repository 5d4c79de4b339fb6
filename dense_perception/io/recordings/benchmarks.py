"""Finds examples of public datasets with ground truth by their directory layouts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.image_files import read_image
from .fields import read_field

SUPPORTED_DATASETS = "Sintel, KITTI 2012 or 2015, Middlebury, ETH3D, BSDS500, FlyingChairs or SceneFlow"
MIDDLEBURY_2006 = "Middlebury 2006"
MIDDLEBURY_2006_WIDTH_PX = 1320  # full size, within 6%; half-size and third-size versions also exist


@dataclass(frozen=True)
class BenchmarkCase:
    benchmark: str
    field_type: str  # flow, disparity or labels
    image_paths: tuple[Path, ...]
    ground_truth_path: Path
    split: str | None = None  # None if the dataset has no train/test split

    def read_images(self) -> list[tuple[str, np.ndarray]]:
        return [(str(path), read_image(path)) for path in self.image_paths]

    def read_ground_truth(self) -> np.ndarray:
        """Return flow or disparity with NaN for unknown values, or labels of shape (annotation count, H, W)."""
        if self.benchmark == MIDDLEBURY_2006:
            # Values are full-size disparities at every image resolution. Zero means unknown.
            encoded = np.atleast_3d(read_image(self.ground_truth_path))[..., 0].astype(np.float32)
            return np.where(encoded > 0, encoded, np.float32("nan")) / max(
                round(MIDDLEBURY_2006_WIDTH_PX / encoded.shape[1]), 1
            )
        if self.field_type != "labels":
            return read_field(self.ground_truth_path, self.field_type)
        from scipy.io import loadmat

        return np.stack([entry["Segmentation"][0, 0] for entry in loadmat(self.ground_truth_path)["groundTruth"][0]])

    def read_non_occluded_truth(self, truth: np.ndarray) -> np.ndarray | None:
        """Return the ground truth of the pixels visible in both images, or None without occlusion data."""
        file = self.ground_truth_path
        if self.benchmark.startswith("KITTI"):
            non_occluded_path = file.parents[1] / file.parent.name.replace("occ", "noc") / file.name
            return read_field(non_occluded_path, self.field_type) if non_occluded_path.is_file() else None
        is_sintel = self.benchmark.startswith("Sintel")
        mask_path = (
            file.parents[2] / "occlusions" / file.parent.name / f"{file.stem}.png"
            if is_sintel
            else file.with_name("mask0nocc.png")
        )
        if not mask_path.is_file():
            return None
        values, visible = np.atleast_3d(read_image(mask_path))[..., 0], truth.copy()
        if values.shape != truth.shape[:2]:
            raise InputError(
                f"{mask_path} does not have the size of {file}: shape {values.shape}, not {truth.shape[:2]}"
            )
        visible[values != (0 if is_sintel else 255)] = np.nan
        return visible


def find_cases(root: Path, held_out: bool) -> list[BenchmarkCase]:
    """Return the complete cases under `root`. For a dataset with splits, `held_out` selects test or non-test cases."""
    if cases := list_cases(root, held_out):
        return cases
    raise InputError(f"{root} contains no ground truth in the layout of {SUPPORTED_DATASETS}")


def list_cases(root: Path, held_out: bool) -> list[BenchmarkCase]:
    files = sorted(path for path in root.rglob("*") if path.suffix in (".flo", ".pfm", ".png", ".mat"))
    matchers = (_match_sintel, _match_kitti, _match_middlebury, _match_bsds, _match_flying_chairs, _match_scene_flow)
    cases = [
        case
        for file in files
        for matcher in matchers
        for case in matcher(file)
        if all(map(Path.is_file, case.image_paths))
    ]
    return [case for case in cases if case.split is None or (case.split == "test") == held_out]


def _match_sintel(file: Path) -> Iterator[BenchmarkCase]:
    if file.match("flow/*/frame_[0-9][0-9][0-9][0-9].flo"):
        for render_pass in ("clean", "final"):
            directory, frame_number = file.parents[2] / render_pass / file.parent.name, int(file.stem[-4:])
            yield BenchmarkCase(
                f"Sintel {render_pass}",
                "flow",
                tuple(directory / f"frame_{frame_number + offset:04d}.png" for offset in (0, 1)),
                file,
            )


def _match_kitti(file: Path) -> Iterator[BenchmarkCase]:
    if not file.match("*/*_10.png"):
        return
    root, directory = file.parents[1], file.parent.name
    is_stereo = directory in ("disp_occ", "disp_occ_0")
    # Some distributions contain only the non-occluded ground truth.
    is_stereo |= (
        directory in ("disp_noc", "disp_noc_0") and not (root / directory.replace("noc", "occ") / file.name).exists()
    )
    if not is_stereo and directory != "flow_occ":
        return
    for year, left, right in (
        ("2015", "image_2", "image_3"),
        ("2012", "colored_0", "colored_1"),
        ("2012", "image_0", "image_1"),
    ):
        second = root / right / file.name if is_stereo else root / left / file.name.replace("_10.", "_11.")
        if second.is_file():
            yield BenchmarkCase(
                f"KITTI {year}", "disparity" if is_stereo else "flow", (root / left / file.name, second), file
            )
            return


def _match_middlebury(file: Path) -> Iterator[BenchmarkCase]:
    """Match Middlebury and ETH3D, which uses the same stereo layout but may store ground truth separately."""
    if file.match("other-gt-flow/*/flow10.flo"):
        directory = file.parents[2] / "other-data" / file.parent.name
        yield BenchmarkCase("Middlebury", "flow", (directory / "frame10.png", directory / "frame11.png"), file)
    elif file.name in ("disp0GT.pfm", "disp0.pfm"):
        eth3d_directory = (
            file.parents[2] / "two_view_training" / file.parent.name if file.match("two_view_training_gt/*/*") else None
        )
        directory = eth3d_directory or file.parent
        name = "ETH3D" if eth3d_directory or (directory / "cameras.txt").exists() else "Middlebury"
        yield BenchmarkCase(name, "disparity", (directory / "im0.png", directory / "im1.png"), file)
    elif file.name == "disp1.png":
        yield BenchmarkCase(
            MIDDLEBURY_2006, "disparity", (file.with_name("view1.png"), file.with_name("view5.png")), file
        )


def _match_bsds(file: Path) -> Iterator[BenchmarkCase]:
    if file.match("groundTruth/*/*.mat"):
        split = file.parent.name
        yield BenchmarkCase(
            "BSDS500", "labels", (file.parents[2] / "images" / split / f"{file.stem}.jpg",), file, split
        )


def _match_flying_chairs(file: Path) -> Iterator[BenchmarkCase]:
    if file.name.endswith("_flow.flo"):
        images = tuple(file.with_name(file.name.replace("_flow.flo", f"_img{index}.ppm")) for index in (1, 2))
        yield BenchmarkCase("FlyingChairs", "flow", images, file)


def _match_scene_flow(file: Path) -> Iterator[BenchmarkCase]:
    is_stereo, is_flow = file.match("left/[0-9]*.pfm"), file.match("into_future/left/OpticalFlowIntoFuture_*_L.pfm")
    field_root = next(
        (directory for directory in file.parents if directory.name == ("disparity" if is_stereo else "optical_flow")),
        None,
    )
    if not field_root or not (is_stereo or is_flow):
        return
    scene = file.parents[1 if is_stereo else 2].relative_to(field_root)
    frame_number = int(file.stem if is_stereo else file.stem.split("_")[1])
    views = (("left", frame_number), ("right", frame_number) if is_stereo else ("left", frame_number + 1))
    split = {"TEST": "test", "TRAIN": "train"}.get(scene.parts[0]) if scene.parts else None
    for render_pass in ("frames_cleanpass", "frames_finalpass"):
        images = tuple(field_root.with_name(render_pass) / scene / side / f"{frame:04d}.png" for side, frame in views)
        yield BenchmarkCase("SceneFlow", "disparity" if is_stereo else "flow", images, file, split)
