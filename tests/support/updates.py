"""A small corpus with planted benchmark text, and checks of an updated run."""

import hashlib
import json
from collections import Counter

import pyarrow.parquet as pq

from jobs import api
from tests.support.runs import generate_prose, read_rows, write_jsonl

DOCUMENT_COUNT = 40
OLD_QUESTIONS = [generate_prose(f"old {index}", 20) for index in range(4)]
NEW_QUESTIONS = [generate_prose(f"new {index}", 20) for index in range(6)]
UNMODIFIED = 0
CUT_BY_RUN = 1  # three segments; one of them has a new question
DUPLICATED = 2
CUT_BY_UPDATE = 3
DROPPED_BY_UPDATE = 4
SEGMENT_DROPPED = 5  # two segments; the update drops the second
SEGMENTS_DROPPED = 6  # two segments; the update drops both
FILTERED = 7  # by `where`, so its text is in dropped/. It has a new question


def get_url(number):
    return f"https://site{number}.example/page"


def build_text(number):
    def join_parts(*parts):
        return " ".join(
            generate_prose(f"{number} {index}", part) if isinstance(part, int) else part
            for index, part in enumerate(parts)
        )

    old = OLD_QUESTIONS
    new = NEW_QUESTIONS
    texts = {
        CUT_BY_RUN: join_parts(100, old[0], 150, old[1], 120, new[0], 100),
        CUT_BY_UPDATE: join_parts(100, new[1], "Write to ann@site3.org.", 100, "Or to bob@site3.org."),
        DROPPED_BY_UPDATE: join_parts(10, new[2], 10),
        SEGMENT_DROPPED: join_parts(100, old[2], 50, new[3], 20),
        FILTERED: join_parts(50, new[5], 50),
        SEGMENTS_DROPPED: join_parts(20, new[4], 50, old[3], 50, new[4], 20),
    }
    return texts.get(number) or join_parts(150)


def write_inputs(directory):
    """Write docs.jsonl, old.jsonl and new.jsonl. The last document is a near-duplicate of DUPLICATED."""
    documents = [
        {"id": f"d{number:02}", "url": get_url(number), "text": build_text(number)}
        for number in range(DOCUMENT_COUNT - 1)
    ]
    documents.append(
        {"id": "mirror", "url": "https://mirror.example/", "text": build_text(DUPLICATED) + " Hi."}
    )
    write_jsonl(directory / "docs.jsonl", documents)
    write_jsonl(directory / "old.jsonl", [{"question": question} for question in OLD_QUESTIONS])
    write_jsonl(directory / "new.jsonl", [{"question": question} for question in NEW_QUESTIONS])


def run_pipeline(directory, out, spark=None, extra_settings=None, **options):
    settings = {
        "quality.rule": "off",
        "languages": [],
        "tokenize.shard_bytes": 12_000,
        "validation.fraction": 0.2,
        "dropped.include_text": True,
        "rules.annotate": ["gopher_quality"],
        "where": "id <> 'd07'",
    } | (extra_settings or {})
    benchmark = f"old={directory / 'old.jsonl'}"
    return api.run(
        out, directory / "docs.jsonl", benchmarks=benchmark, settings=settings, spark=spark, **options
    )


def write_block_list(path, numbers):
    path.write_text("".join(f"{get_url(number)}\n" for number in numbers))
    return path


def read_manifest(out):
    return json.loads((out / "manifest.json").read_text())


def get_table_checksums(out):
    """The report has timings, and so differs between equal runs."""
    files = read_manifest(out)["files"]
    return {path: entry["sha256"] for path, entry in files.items() if path != "report.html"}


def find_text(out, text):
    """Return the files, decompressed if they are Parquet, that contain any six words of `text`."""
    words = text.split()
    phrases = [" ".join(words[index : index + 6]).encode() for index in range(0, len(words) - 6, 3)]
    paths = []
    for path in out.rglob("*"):
        if path.is_file():
            data = (
                str(pq.read_table(path).to_pylist()).encode()
                if path.suffix == ".parquet"
                else path.read_bytes()
            )
            if any(phrase in data for phrase in phrases):
                paths.append(str(path.relative_to(out)))
    return paths


def assert_consistent(out):
    """The manifest's checksums and counts, and the signatures, agree with the files."""
    manifest = read_manifest(out)
    paths = {str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()}
    assert {path for path in paths if not path.startswith("work/")} == {"manifest.json", *manifest["files"]}
    for path, entry in manifest["files"].items():
        assert hashlib.sha256((out / path).read_bytes()).hexdigest() == entry["sha256"], path
    table = "shards" if "tokenizer" in manifest else "documents"
    rows = read_rows(out, f"{table}/*")
    dropped = read_rows(out, "dropped/*")
    counts = manifest["documents"]
    assert (counts["rows"], counts["dropped"]) == (len(rows), len(dropped))
    assert counts["text_bytes"] == sum(len(row["text"].encode()) for row in rows)
    assert counts["read"] == counts["kept"] + counts["dropped"]
    assert manifest["stages"][-1]["documents_out"] == counts["kept"]
    assert sum(source["kept"] for source in manifest["sources"].values()) == counts["kept"]
    for stage in manifest["stages"]:
        assert stage["dropped"] == Counter(row["reason"] for row in dropped if row["stage"] == stage["name"])
    if "history" not in manifest:
        assert counts["kept"] == len({row["origin"] for row in rows})
        assert counts["cut"] == len({row["origin"] for row in rows if "#" in row["id"]})
    for split, sources in manifest.get("splits", {}).items():
        split_rows = read_rows(out, f"shards/{split}-*")
        assert sum(source["documents"] for source in sources.values()) == len(split_rows)
        assert sum(source["tokens"] for source in sources.values()) == sum(
            len(row["input_ids"]) for row in split_rows
        )
    for path in out.glob("signatures/*.parquet"):
        ids = pq.read_table(out / table / path.name)["id"].to_pylist()
        assert [(row["row"], row["id"]) for row in pq.read_table(path).to_pylist()] == list(enumerate(ids))
