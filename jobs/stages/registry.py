"""The list of stages. Each is also a command, and `run` executes them in this order."""

import dataclasses
import pkgutil
from typing import TYPE_CHECKING

from corpus.errors import CrawlmillError, find_closest_names

if TYPE_CHECKING:
    from jobs.stages.base import Stage

FULL_RUN_COMMAND = "run"
UPDATE_STAGE = "update"  # in dropped/ and the manifest, for the drops of `crawlmill update`


@dataclasses.dataclass(frozen=True)
class StageEntry:
    """Names a stage's class, so that a command imports only the libraries of its own stages."""

    name: str
    class_path: str
    help_text: str
    options: tuple[str, ...] = ()  # the command-line options that other stages ignore
    in_full_run: bool = True

    def load_class(self) -> type[Stage]:
        stage_class: type[Stage] = pkgutil.resolve_name(self.class_path)
        return stage_class


STAGES = (
    StageEntry(
        "extract",
        "jobs.stages.extract.stage:ExtractStage",
        "Extract text from WARC files, keeping the selected languages.",
    ),
    StageEntry("filter", "jobs.stages.filter.stage:FilterStage", "Score and filter documents."),
    StageEntry(
        "dedup", "jobs.stages.dedup.stage:DedupStage", "Remove exact and near-duplicates.", ("--against",)
    ),
    StageEntry(
        "decontaminate",
        "jobs.stages.decontaminate:DecontaminateStage",
        "Remove benchmark text, and write the clean and dirty splits.",
        ("--benchmark",),
    ),
    StageEntry(
        "overlap",
        "jobs.stages.decontaminate:OverlapStage",
        "Check a corpus against benchmarks without changing it.",
        ("--benchmark",),
        in_full_run=False,
    ),
    StageEntry(
        "tokenize", "jobs.stages.tokenize:TokenizeStage", "Mask, tokenize and shuffle documents into shards."
    ),
)
COMMANDS = (FULL_RUN_COMMAND, *(entry.name for entry in STAGES))


def get_command_stages(command: str) -> list[StageEntry]:
    if command not in COMMANDS:
        raise CrawlmillError(
            f"There is no command {command}. The nearest is {find_closest_names(command, COMMANDS)[0]}."
        )
    if command == FULL_RUN_COMMAND:
        return [entry for entry in STAGES if entry.in_full_run]
    return [entry for entry in STAGES if entry.name == command]


def list_commands_with_option(option: str) -> list[str]:
    return [
        command
        for command in COMMANDS
        if any(option in entry.options for entry in get_command_stages(command))
    ]


def describe_drop_reason(stage: str, reason: str) -> str:
    """Return a sentence about a row of dropped/, or "" if this version has no such stage or reason."""
    if stage == UPDATE_STAGE:
        return describe_drop_reason("decontaminate", reason) or describe_drop_reason("extract", reason)
    for entry in STAGES:
        if entry.name == stage:
            return entry.load_class().describe_drop_reason(reason)
    return ""
