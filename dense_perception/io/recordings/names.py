"""Infers camera roles from the names of topics, directories and files."""

import re
from collections.abc import Collection

# (left, right), in order of preference.
STEREO_NAME_PAIRS = (
    ("left", "right"),
    ("image_2", "image_3"),
    ("image_02", "image_03"),
    ("colored_0", "colored_1"),
    ("image_0", "image_1"),
    ("image_00", "image_01"),
    ("cam0", "cam1"),
    ("cam_0", "cam_1"),
    ("camera0", "camera1"),
    ("camera_0", "camera_1"),
    ("infra1", "infra2"),
    ("fisheye1", "fisheye2"),
    ("lcam_front", "rcam_front"),
    ("top", "bottom"),
    ("upper", "lower"),
    ("im0", "im1"),
    ("view1", "view5"),
    ("i1", "i2"),
    ("l", "r"),
)
DEPTH_PATTERN = re.compile(r"(?i:depth(?!ai))")
NON_CAMERA_PATTERN = re.compile(
    rf"{DEPTH_PATTERN.pattern}|disparity|confidence|optical_flow|superpixels|moving_mask|rectified/image$"
)


def find_right_name(name: str, names: Collection[str]) -> str | None:
    """Return the right camera's entry in `names` if `name` denotes a left camera, or None."""
    for left, right in STEREO_NAME_PAIRS:
        for convert_case in (str.lower, str.title, str.upper):
            # A short name must be a separate word; an uppercase letter may start one.
            letters = "a-zA-Z" if convert_case is str.lower else "A-Z"
            lookbehind, lookahead = (f"(?<![{letters}])", "(?![a-zA-Z])") if len(left) <= 3 else ("", "")
            word = lookbehind + convert_case(left) + lookahead + (r"(?!\d)" if left[-1].isdigit() else "")
            # Try the last occurrence first: /left_stereo_camera/left pairs with /left_stereo_camera/right.
            for pattern in (f"{word}(?!.*(?:{word}|/{convert_case(right)}))", f"{word}(?!.*/{convert_case(right)})"):
                if (right_name := re.sub(pattern, convert_case(right), name)) != name and right_name in names:
                    return right_name
    return None


def find_stereo_pairs(names: Collection[str]) -> list[tuple[str, str]]:
    """Return the (left, right) pairs in `names`, in the order of `STEREO_NAME_PAIRS`."""

    def get_rank(pair: tuple[str, str]) -> int:
        return next(
            (
                rank
                for rank, names_entry in enumerate(STEREO_NAME_PAIRS)
                if (pair[0].lower(), pair[1].lower()) == names_entry
            ),
            len(STEREO_NAME_PAIRS),
        )

    return sorted(((name, right_name) for name in names if (right_name := find_right_name(name, names))), key=get_rank)


def is_rectified_name(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])rect", name))
