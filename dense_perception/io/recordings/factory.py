"""Detects the type of the recording at a path and opens it."""

import functools
import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...camera.formats import read_cameras
from ...core.errors import InputError
from ...core.image_files import read_image
from ..messages.serialization import build_camera_info_fields, build_header
from .bags import BAG_SUFFIXES, BagRecording, is_bag_file
from .image_series import IMAGE_SUFFIXES, filter_image_files, group_by_camera, has_image_series, list_image_files
from .listing import has_files, list_files, list_subdirectories
from .media import FileSequenceSource, MediaRecording, TopicSource, load_image_message
from .names import NON_CAMERA_PATTERN, find_right_name, find_stereo_pairs
from .recording import CAMERA_INFO_TYPE, COMPRESSED_IMAGE_TYPE, Recording, make_message
from .stamps import KITTI_SCENE_PATTERN, assign_image_stamps
from .videos import VIDEO_SUFFIXES, VideoFileSource

MAX_SEARCH_DEPTH, MAX_SEARCH_DIRECTORIES = 3, 500  # limits of the search for nested recordings
MAX_INTERVAL_RATIO = 1.5  # longest / shortest frame interval; a higher ratio indicates a dropped frame


def open_recording(path: Path, rate_hz: float | None = None) -> Recording:
    """Open the recording at `path`. `rate_hz` is the frame rate of a video, or of images without timestamps."""
    if recording := find_recording(path, rate_hz):
        return recording
    nested = _find_nested_recordings(path) if path.is_dir() else []
    nested = nested or (list_files(path, VIDEO_SUFFIXES) if path.is_dir() else [])
    hint = f"; try one of {', '.join(map(str, nested[:10]))}, or two as --left and --right" if nested else ""
    raise InputError(f"{path} is not a bag, a video, a directory of images, or a KITTI or EuRoC sequence{hint}")


def find_recording(path: Path, rate_hz: float | None = None) -> Recording | None:
    """Return the recording at `path`, or the only recording nested below it, or None."""
    path.stat()  # raises FileNotFoundError for a missing path
    path = path.parent if path.name == "metadata.yaml" else path
    if not path.is_dir():
        if is_bag_file(path):
            return BagRecording(path)
        return _open_videos(path, [path], rate_hz) if _is_video(path) else None
    if has_files(path, BAG_SUFFIXES):
        return BagRecording(path)
    if directories := _find_camera_directories(path):
        return _open_media_files(path, [_list_media_files(directory) for directory in directories], rate_hz)
    if files := _list_media_files(path):
        return _open_videos(path, files, rate_hz) if _is_video(files[0]) else _open_images(path, [files], rate_hz)
    nested = _find_nested_recordings(path)
    return find_recording(nested[0], rate_hz) if len(nested) == 1 else None


def open_cameras(names: Sequence[str], directory: Path | None, rate_hz: float | None = None) -> Recording:
    """Open one video, directory or image pattern per camera. `names` are resolved against `directory` first."""
    cameras = [resolve_media_files(name, directory) for name in names]
    for name, files in zip(names, cameras, strict=True):
        if not files:
            raise InputError(f"{name} is not a video, a directory of images or a pattern that matches an image")
    if len(cameras) == 2 and (shared_files := set(cameras[0]) & set(cameras[1])):
        raise InputError(f"{min(shared_files)} cannot belong to both the left and the right camera")
    common_directory = Path(os.path.commonpath([files[0].absolute().parent for files in cameras]))
    return _open_media_files(common_directory, cameras, rate_hz, is_explicit=[_is_pattern(name) for name in names])


def resolve_media_files(name: str, directory: Path | None) -> list[Path]:
    """Return one video, or the images of a directory or of a pattern with `*`, `?` or `%06d`. Empty if none match."""
    for path in (Path(directory or "", name), Path(name).expanduser()):
        if path.is_file() and _is_video(path):
            return [path]
        if path.exists():
            files = _list_media_files(_get_frame_directory(path)) if path.is_dir() else filter_image_files([path])
        else:
            root = directory if directory and path.is_relative_to(directory) else Path()
            pattern = re.sub(r"%\d*d", "[0-9]*", os.path.relpath(path, root))
            files = filter_image_files(root / match for match in glob.glob(pattern, root_dir=root))
        if files:
            return files
    return []


def _list_media_files(directory: Path) -> list[Path]:
    """Return, by priority: a stereo pair of videos, an image series, or the only video, ignoring unrelated images."""
    images, videos = list_image_files(directory), _find_camera_videos(directory)
    return videos if len(videos) == 2 or (videos and not has_image_series(images)) else images


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _is_pattern(name: str) -> bool:
    return bool(re.search(r"[*?%]", name))


def _get_frame_directory(directory: Path) -> Path:
    """KITTI raw drives and EuRoC store the images of a camera in a `data` subdirectory."""
    return directory / "data" if (directory / "data").is_dir() else directory


def _find_camera_directories(path: Path) -> list[Path]:
    """Return the left and right camera directories, or an empty list."""
    directories = list_subdirectories(path)
    pairs = sorted(find_stereo_pairs(directories), key=lambda pair: bool(NON_CAMERA_PATTERN.search(pair[0])))
    candidates = [[directories[name] for name in pair] for pair in pairs]
    # KITTI's tracking set stores a sequence in image_02/0005 and image_03/0005.
    camera_directory = path.absolute().parent
    if re.fullmatch(r"image_0[02]", camera_directory.name) and (
        right_name := find_right_name(camera_directory.name, list_subdirectories(camera_directory.parent))
    ):
        candidates.append([path, camera_directory.with_name(right_name) / path.name])
    for pair in candidates:
        frame_directories = [_get_frame_directory(directory) for directory in pair]
        if all(
            directory.is_dir() and (has_files(directory, IMAGE_SUFFIXES) or _find_camera_videos(directory))
            for directory in frame_directories
        ):
            return frame_directories
    return []


def _find_camera_videos(directory: Path) -> list[Path]:
    """Return the only stereo pair of videos, or the only video, or an empty list."""
    videos = {path.name: path for path in list_files(directory, VIDEO_SUFFIXES)}
    pairs = find_stereo_pairs(videos)
    return [videos[name] for name in pairs[0]] if len(pairs) == 1 else list(videos.values()) * (len(videos) == 1)


def _find_nested_recordings(path: Path) -> list[Path]:
    def walk_directory(directory: Path, depth: int) -> Iterator[tuple[Path, bool]]:
        """Yield (directory, whether it is a recording), depth first."""
        is_recording = bool(
            has_files(directory, BAG_SUFFIXES + IMAGE_SUFFIXES)
            or _find_camera_directories(directory)
            or _find_camera_videos(directory)
        )
        yield directory, is_recording
        for name, child in (
            list_subdirectories(directory).items() if not is_recording and depth < MAX_SEARCH_DEPTH else ()
        ):
            if name not in ("image_01", "image_03") and os.access(child, os.R_OK):
                yield from walk_directory(child, depth + 1)

    visited = list(itertools.islice(walk_directory(path, 0), MAX_SEARCH_DIRECTORIES))
    return (
        [directory for directory, is_recording in visited if is_recording]
        if len(visited) < MAX_SEARCH_DIRECTORIES
        else []
    )


def _open_media_files(
    path: Path, cameras: Sequence[list[Path]], rate_hz: float | None, is_explicit: Sequence[bool] = (False, False)
) -> MediaRecording:
    """`cameras` holds the video file or the image files of each camera."""
    videos = [file for files in cameras if _is_video(files[0]) for file in files]
    if not videos:
        return _open_images(path, cameras, rate_hz, is_explicit)
    if len(videos) > 2 or not all(_is_video(files[0]) for files in cameras):
        raise InputError("the two cameras must each be one video, or both be images")
    return _open_videos(path, videos, rate_hz)


def _open_videos(path: Path, files: Sequence[Path], rate_hz: float | None) -> MediaRecording:
    videos = [VideoFileSource(file, rate_hz) for file in files]
    recording, counts = MediaRecording(path, videos), [len(video.stamps_ns) for video in videos]
    intervals = [later - earlier for video in videos for earlier, later in itertools.pairwise(video.stamps_ns)]
    has_same_start = len({video.stamps_ns[0] for video in videos}) == 1
    if len(set(counts)) > 1 and has_same_start and max(intervals) < MAX_INTERVAL_RATIO * min(intervals):
        recording.read_errors.append(
            f"{files[0].name} has {counts[0]} frames and {files[1].name} has {counts[1]}, "
            "with no gap in their timestamps: if a frame was lost before the end, later pairs are not synchronized"
        )
    return recording


def _open_images(
    path: Path, image_groups: Sequence[list[Path]], rate_hz: float | None, is_explicit: Sequence[bool] = (False, False)
) -> MediaRecording:
    """Open `image_groups`. A group that is not explicit is split by camera, and its unrelated images are skipped."""
    groups = zip(image_groups, is_explicit, strict=False)
    cameras = [camera for images, explicit in groups for camera in ([images] if explicit else group_by_camera(images))]
    if len(cameras) > 2:
        raise InputError(f"{path} contains the images of {len(cameras)} cameras: pass --left and --right as patterns")
    stamps_ns = assign_image_stamps(cameras, rate_hz)
    sources = [
        FileSequenceSource(COMPRESSED_IMAGE_TYPE, load_image_message, *files_and_stamps)
        for files_and_stamps in zip(cameras, stamps_ns, strict=True)
    ]
    recording = MediaRecording(path, sources, _build_kitti_info_sources(path, cameras, stamps_ns))
    if unmatched := sorted(set(itertools.chain(*image_groups)).difference(*cameras)):
        recording.read_errors.append(
            f"{len(unmatched)} images do not match the frame name pattern and are skipped, such as {unmatched[0].name}"
        )
    return recording


def _build_kitti_info_sources(
    path: Path, cameras: Sequence[list[Path]], stamps_ns: Sequence[list[int]]
) -> list[TopicSource]:
    """Build CameraInfo sources for KITTI's stereo and flow sets, which have one calibration per scene."""

    def find_calibration_file(image_path: Path) -> Path | None:
        scene = KITTI_SCENE_PATTERN.fullmatch(image_path.stem)
        files = (path / directory / f"{scene[1]}.txt" for directory in ("calib", "calib_cam_to_cam") if scene)
        return next(filter(Path.is_file, files), None)

    def load_camera_info(side: int, image_path: Path, stamp_ns: int) -> Any:
        camera = read_cameras([find_calibration_file(image_path) or image_path], [cameras[0][0].parent.name])[side]
        size = read_image(image_path).shape[:2]
        return make_message(
            CAMERA_INFO_TYPE,
            **build_camera_info_fields(make_message, build_header(make_message, stamp_ns), size, camera.projection),
        )

    if len(cameras) < 2 or not all(map(find_calibration_file, itertools.chain(*cameras))):
        return []
    return [
        FileSequenceSource(CAMERA_INFO_TYPE, functools.partial(load_camera_info, side), cameras[side], stamps_ns[side])
        for side in (0, 1)
    ]
