"""Detects missing frames in an H.264 stream, which the decoder conceals without reporting an error.

The `frame_num` of a frame is one more than that of the previous reference frame (H.264, section 7.4.3).
"""

import re

NAL_SLICE, NAL_IDR_SLICE, NAL_SPS = 1, 5, 7  # NAL unit types
MAX_HEADER_BYTES = 512  # upper bound on the prefix of a NAL unit that holds the parsed fields
PROFILES_WITHOUT_CHROMA_FORMAT = (66, 77, 88)  # Baseline, Main and Extended omit the chroma format and bit depth


class BitReader:
    """Reads the bits of a NAL unit. Raises ValueError at the end of the data."""

    def __init__(self, nal_unit: bytes) -> None:
        unescaped = nal_unit.replace(b"\0\0\3", b"\0\0")
        self._bits, self._position = f"{int.from_bytes(unescaped, 'big'):0{8 * len(unescaped)}b}", 0

    def read_bits(self, count: int) -> int:
        self._position += count
        return int(self._bits[self._position - count : self._position], 2)

    def read_exp_golomb(self) -> int:
        zero_count = self._bits.index("1", self._position) - self._position
        return self.read_bits(2 * zero_count + 1) - 1


class FrameGapDetector:
    def __init__(self) -> None:
        self._frame_num_bits = 0
        self._reference_frame_num: int | None = None

    def is_consecutive(self, packet: bytes) -> bool:
        """Return whether the frame in `packet` directly follows the previous one. Pass every packet, in order."""
        try:
            for start_code in re.finditer(b"\0\0\1", packet):
                reader = BitReader(packet[start_code.end() : start_code.end() + MAX_HEADER_BYTES])
                nal_ref_idc, nal_type = reader.read_bits(3), reader.read_bits(5)
                if nal_type == NAL_SPS:
                    self._frame_num_bits = _read_frame_num_bits(reader)
                elif nal_type in (NAL_SLICE, NAL_IDR_SLICE):
                    for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
                        reader.read_exp_golomb()
                    frame_num, previous = reader.read_bits(self._frame_num_bits), self._reference_frame_num
                    self._reference_frame_num = frame_num if nal_ref_idc else previous
                    return (
                        nal_type == NAL_IDR_SLICE
                        or previous is None
                        or frame_num == (previous + 1) % 2**self._frame_num_bits
                    )
        except ValueError:
            return False
        return True


def _read_frame_num_bits(reader: BitReader) -> int:
    """Read the bit width of `frame_num` from a sequence parameter set (section 7.3.2.1.1)."""
    profile, _constraints_and_level, _sps_id = reader.read_bits(8), reader.read_bits(16), reader.read_exp_golomb()
    if profile not in PROFILES_WITHOUT_CHROMA_FORMAT:
        is_chroma_444 = reader.read_exp_golomb() == 3
        if is_chroma_444:
            reader.read_bits(1)
        _luma_depth, _chroma_depth, _is_lossless = (
            reader.read_exp_golomb(),
            reader.read_exp_golomb(),
            reader.read_bits(1),
        )
        if reader.read_bits(1):
            for index in range(12 if is_chroma_444 else 8):
                if reader.read_bits(1):
                    _skip_scaling_list(reader, 16 if index < 6 else 64)
    return min(reader.read_exp_golomb(), 12) + 4


def _skip_scaling_list(reader: BitReader, length: int) -> None:
    """Skip up to `length` signed deltas. The running value starts at 8, and the list ends early if it reaches zero."""
    value = 8
    for _ in range(length):
        code = reader.read_exp_golomb()
        value = (value + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not value:
            return
