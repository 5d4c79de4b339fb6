"""Check results, their findings, and message formatting."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

EPISODE_MERGE_GAP_S = 1.5  # failing frames within this gap form one episode; some checks run only at 1 Hz
MAX_LISTED_EPISODES = 3  # per message


class Episode(NamedTuple):
    start: float  # seconds from the recording's first message
    end: float
    frame_count: int

    def __str__(self) -> str:
        start, end = f"{self.start:.1f}", f"{self.end:.1f}"
        return f"at {start} s" if start == end else f"from {start} to {end} s"


@dataclass(frozen=True, kw_only=True)
class CheckFinding:
    message: str  # the fault and its time
    advice: str  # the next command or setting to try
    affected_fraction: float  # of the recording, in 0..1
    is_critical: bool = False  # makes the recording unfit for use
    episodes: Sequence[Episode] = ()


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """The result of one check on one recording."""

    topic: str
    rule: str  # the pass criterion
    is_measured: bool = True
    findings: Sequence[CheckFinding] = ()
    metric: str = ""  # the name of the values in `series`
    series: Sequence[tuple[float, float]] = field(default=(), repr=False)  # (seconds, value)

    @property
    def anchor(self) -> str:
        return "check-" + self.topic.replace(" ", "-")

    @property
    def outcome(self) -> str:
        return "failed" if self.findings else "passed" if self.is_measured else "not measured"


def merge_episodes(failures: Sequence[Episode]) -> list[Episode]:
    """Merge episodes less than `EPISODE_MERGE_GAP_S` apart. `failures` must be sorted by time."""
    episodes: list[Episode] = []
    for episode in failures:
        if episodes and episode.start - episodes[-1].end < EPISODE_MERGE_GAP_S:
            previous = episodes.pop()
            episode = Episode(previous.start, episode.end, previous.frame_count + episode.frame_count)
        episodes.append(episode)
    return episodes


def format_episodes(episodes: Sequence[Episode]) -> str:
    """Return the time ranges of the longest episodes in chronological order, and the count of the rest."""
    longest = sorted(episodes, key=lambda episode: -episode.frame_count)[:MAX_LISTED_EPISODES]
    descriptions = [str(episode) for episode in sorted(longest)]
    omitted_count = len(episodes) - len(descriptions)
    return format_list(
        descriptions + ([f"{omitted_count} more time{'s' * (omitted_count > 1)}"] if omitted_count else [])
    )


def format_list(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
