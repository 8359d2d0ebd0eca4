"""The command `crawlmill webtext`. Imports are deferred, so that `crawlmill --help` starts fast."""

import collections
import datetime
import hashlib
from collections.abc import Iterator
from typing import Annotated

import typer

from corpus.errors import CrawlmillError

LINKS_FILE = "links.txt"
METADATA_FILE = "links.json"

_WRITER_NAME = "crawlmill webtext"
_WRITE_REMEDY = "Set --out to a writable directory, and check the free space there and in TMPDIR."


def webtext_command(
    inputs: Annotated[
        list[str],
        typer.Option(
            "--input",
            metavar="PATH",
            help="Reddit submission dumps, and any WARC files to extract the linked pages from. Repeatable.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The directory for links.txt and documents/.")],
    min_karma: Annotated[int, typer.Option(metavar="N", help="The minimum score of a submission.")] = 3,
    until: Annotated[
        datetime.datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"],
            metavar="DATE",
            help="The last submission date, in UTC. GPT-2 used 2017-12-31.",
        ),
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Use the intact records of corrupt files.")
    ] = False,
) -> None:
    """List the links that Reddit's users upvoted, as for GPT-2's WebText, and extract those pages."""
    from corpus.io import filesystem
    from corpus.io.errors import translate_write_errors
    from corpus.manifest import MANIFEST_FILE
    from filters.webtext import extract_links

    output_directory = filesystem.normalize_url(out)
    dump_urls, archive_paths = _classify_inputs(inputs)
    if not dump_urls:
        raise CrawlmillError(
            "No input contains Reddit's submissions.\nAdd a dump, as in --input RS_2017-12.zst."
        )
    counts = collections.Counter[str]()
    with translate_write_errors(output_directory, _WRITE_REMEDY):
        if not archive_paths and filesystem.path_exists(f"{output_directory}/{MANIFEST_FILE}"):
            raise CrawlmillError(
                f"{output_directory} contains a run whose documents would not match the new links.\n"
                "Pass its WARC files again, or set --out to another directory."
            )
        last_day = until.date() if until else None
        lines = extract_links(dump_urls, counts, min_karma, last_day, skip_damaged)
        _write_links(output_directory, lines, counts)

    typer.echo(f"{counts['links']:,} links in {output_directory}/{LINKS_FILE}")
    for reason, count in counts.most_common():
        if count and reason != "links":
            typer.echo(f"  excluded, {reason}: {count:,}")
    if archive_paths:
        if not counts["links"]:
            raise CrawlmillError("There are no links to extract.\nLower --min-karma, or set a later --until.")
        _extract_linked_pages(archive_paths, output_directory, skip_damaged)


def _classify_inputs(paths: list[str]) -> tuple[list[str], list[str]]:
    """Return the URLs of the Reddit dumps, and the paths of the WARC files."""
    from corpus.readers.discovery import list_files

    dump_urls = []
    archive_paths = []
    for path in paths:
        files = list_files(path)
        dump_urls += [file.url for file in files if file.file_format != "archive"]
        archive_urls = [file.url for file in files if file.file_format == "archive"]
        archive_paths += [path] if len(archive_urls) == len(files) else archive_urls
    return dump_urls, archive_paths


def _write_links(output_directory: str, lines: Iterator[bytes], counts: collections.Counter[str]) -> None:
    """Write the links and their metadata. Consuming `lines` fills `counts`."""
    from corpus.io import filesystem

    links_url = f"{output_directory}/{LINKS_FILE}"
    metadata_url = f"{output_directory}/{METADATA_FILE}"
    previous_checksum = _verify_previous_links(links_url, metadata_url)
    with filesystem.open_atomic(links_url) as writer:
        writer.writelines(lines)
        metadata = {"written_by": _WRITER_NAME, **writer.get_entry(), "counts": dict(sorted(counts.items()))}
        # Written first and with both checksums, so that a rerun accepts either links file after a kill.
        filesystem.write_json(metadata_url, metadata | {"replaces": previous_checksum})
    filesystem.write_json(metadata_url, metadata)


def _verify_previous_links(links_url: str, metadata_url: str) -> str | None:
    """Return the SHA-256 of the existing links file, if any. Raise if a user wrote or edited either file."""
    from corpus.io import filesystem

    metadata = b""
    if filesystem.path_exists(metadata_url):
        metadata = filesystem.read_bytes(metadata_url)
        if f'"{_WRITER_NAME}"'.encode() not in metadata:
            raise _create_modified_file_error(metadata_url)
    if not filesystem.path_exists(links_url):
        return None
    with filesystem.open_file(links_url) as file:
        checksum: str = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    if checksum.encode() not in metadata:
        raise _create_modified_file_error(links_url)
    return checksum


def _create_modified_file_error(url: str) -> CrawlmillError:
    return CrawlmillError(
        f"{url} was written or modified outside crawlmill.\nMove it, or set --out to another directory."
    )


def _extract_linked_pages(archive_paths: list[str], output_directory: str, skip_damaged: bool) -> None:
    from corpus.manifest import RunManifest
    from jobs import api
    from jobs.cli.summary import format_run_summary

    settings: dict[str, object] = {"block.allow": [f"{output_directory}/{LINKS_FILE}"]}
    if skip_damaged:
        settings["input.on_damaged"] = "skip"
    manifest = api.run(out=output_directory, inputs=archive_paths, command="extract", settings=settings)
    typer.echo("\n" + format_run_summary(RunManifest.model_validate(manifest), output_directory))
