"""Each export is read back by an independent reader of its format."""

import io
import itertools
import json
import os
import shutil
import struct
import subprocess
import sys
import typing
from importlib.util import find_spec

import numpy as np
import pytest

from corpus.errors import CrawlmillError
from corpus.tokens import export_formats
from corpus.tokens.export_formats import EXPORT_FORMATS
from corpus.tokens.format_names import FormatName
from jobs import api
from jobs.cli.main import app
from tests.support.runs import read_rows, write_jsonl
from tests.support.small_tokenizers import END_TOKEN, START_TOKEN, write_number_tokenizer

SHORT_SPLIT_NAMES = {"train": "train", "validation": "val"}
GPT2_END_ID = 50256
# mosaicml-streaming needs an older NumPy than crawlmill, so it usually has an environment of its own.
MOSAIC_PYTHON = os.environ.get("CRAWLMILL_MOSAIC_PYTHON") or (find_spec("streaming") and sys.executable)
MOSAIC_PROGRAM = """
import json, sys
from streaming import StreamingDataset

dataset = StreamingDataset(local=sys.argv[1], batch_size=1)
samples = [dataset[index] for index in range(dataset.num_samples)]
assert sum(1 for _ in dataset) == len(samples)
print(json.dumps([sample | {"tokens": sample["tokens"].tolist()} for sample in samples]))
"""


@pytest.fixture(scope="module")
def large_vocabulary_run(spark, tmp_path_factory):
    """A run with ids over 16 bits, a start token, several shards and no validation split."""
    directory = tmp_path_factory.mktemp("large-vocabulary")
    records = [{"text": f"{index} 69999 " * (30 + index), "year": index} for index in range(5)]
    settings = {
        "tokenize.tokenizer": write_number_tokenizer(directory / "tokenizer.json", 70_000),
        "tokenize.shard_bytes": 1024,
        "tokenize.start_token": START_TOKEN,
        "tokenize.end_token": END_TOKEN,
        "validation.fraction": 0,
    }
    input_path = write_jsonl(directory / "input.jsonl", records)
    api.run(directory / "out", input_path, command="tokenize", settings=settings, spark=spark)
    return directory / "out"


@pytest.fixture(scope="module")
def sample_mix(sample_run, spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mix")
    api.mix(directory, sample_run, sequence_length=64, spark=spark)
    return directory


def read_input_ids(run, split):
    return [row["input_ids"] for row in read_rows(run, f"shards/{split}-*")]


def concat_lists(lists):
    return list(itertools.chain.from_iterable(lists))


def read_megatron(path_prefix):
    """Return the dtype and the sequences."""
    data = path_prefix.with_suffix(".bin").read_bytes()
    with path_prefix.with_suffix(".idx").open("rb") as index_file:
        magic, version, dtype_code, count, boundary_count = struct.unpack("<9sQBQQ", index_file.read(34))
        lengths = np.frombuffer(index_file.read(4 * count), "<i4")
        offsets = np.frombuffer(index_file.read(8 * count), "<i8")
        boundaries = np.frombuffer(index_file.read(), "<i8")
    assert (magic, version, boundary_count) == (b"MMIDIDX\x00\x00", 1, count + 1)
    assert boundaries.tolist() == list(range(boundary_count))
    dtype = {8: "<u2", 4: "<i4"}[dtype_code]
    spans = zip(lengths, offsets, strict=True)
    return dtype, [np.frombuffer(data, dtype, length, offset).tolist() for length, offset in spans]


def read_nanotron(path):
    """Return the documents."""
    tokenizer_line, token_count = path.with_suffix(".ds.metadata").read_text().splitlines()
    token_bytes = tokenizer_line.rpartition("|")[2]
    tokens = np.fromfile(path, f"<u{token_bytes}")
    document_ends = np.fromfile(path.with_suffix(".ds.index"), "<u8").astype(int)
    *documents, remainder = np.split(tokens, document_ends)
    assert len(tokens) == int(token_count)
    assert len(remainder) == 0
    return [document.tolist() for document in documents]


def read_llmc(path):
    """Return the tokens."""
    magic, version, token_count, *padding = np.fromfile(path, "<i4", 256).tolist()
    dtype = {(20240520, 1): "<u2", (20240801, 7): "<u4"}[magic, version]
    tokens = np.frombuffer(path.read_bytes()[1024:], dtype)
    assert len(tokens) == token_count
    assert not any(padding)
    return tokens.tolist()


def read_mds(directory):
    """Return the samples."""
    samples = []
    for shard in json.loads((directory / "index.json").read_text())["shards"]:
        data = (directory / shard["raw_data"]["basename"]).read_bytes()
        count, *offsets = np.frombuffer(data, "<u4", shard["samples"] + 2).tolist()
        assert (count, offsets[-1]) == (shard["samples"], shard["raw_data"]["bytes"])
        assert json.loads(data[4 * (count + 2) : offsets[0]]).items() <= shard.items()
        for start, stop in itertools.pairwise(offsets):
            sample_file = io.BytesIO(data[start:stop])
            sizes = np.frombuffer(sample_file.read(4 * len(shard["column_names"])), "<u4")
            *strings, array = map(sample_file.read, sizes)
            assert struct.unpack_from("<BI", array) == (6, len(array[5:]) / 4)
            values = [*map(bytes.decode, strings), np.frombuffer(array[5:], "<i4").tolist()]
            samples.append(dict(zip(shard["column_names"], values, strict=True)))
    return samples


def read_mds_with_mosaic(directory):
    process = subprocess.run(
        [MOSAIC_PYTHON, "-c", MOSAIC_PROGRAM, directory], stdout=subprocess.PIPE, check=True
    )
    return json.loads(process.stdout)


@pytest.mark.parametrize(
    "read_samples",
    [
        read_mds,
        pytest.param(
            read_mds_with_mosaic,
            marks=pytest.mark.skipif(not MOSAIC_PYTHON, reason="set CRAWLMILL_MOSAIC_PYTHON"),
        ),
    ],
)
def test_mds_has_documents_for_a_run_and_sequences_for_a_mix(
    large_vocabulary_run, sample_mix, read_samples, tmp_path
):
    for run, names in [(sample_mix, []), (large_vocabulary_run, ["id", "source", "text"])]:
        manifest = api.export(tmp_path, run, "mds")
        assert {path.parent.name for path in tmp_path.glob("*/index.json")} == manifest["splits"].keys()
        for split, summary in manifest["splits"].items():
            rows = read_rows(run, f"shards/{split}-*")
            expected = [{name: row[name] for name in names} | {"tokens": row["input_ids"]} for row in rows]
            assert read_samples(tmp_path / split) == expected
            assert summary["tokens"] == sum(len(row["input_ids"]) for row in rows)
    assert len(manifest["splits"]["train"]["files"]) > 1


def test_the_command_offers_every_format():
    assert typing.get_args(FormatName) == tuple(EXPORT_FORMATS)


@pytest.mark.parametrize(
    ("fixture_name", "dtype"), [("sample_run", "<u2"), ("sample_mix", "<u2"), ("large_vocabulary_run", "<i4")]
)
def test_megatron_and_nanotron_preserve_rows_and_splits(fixture_name, dtype, request, tmp_path, monkeypatch):
    monkeypatch.setattr(export_formats, "INDEX_CHUNK_ENTRIES", 3)
    run = request.getfixturevalue(fixture_name)
    for format_name in ("megatron", "nanotron"):
        api.export(tmp_path / format_name, run, format_name)
    for split in SHORT_SPLIT_NAMES:
        expected = read_input_ids(run, split)
        nanotron_paths = sorted(tmp_path.glob(f"nanotron/shards/{split}/*.ds"))
        assert concat_lists(map(read_nanotron, nanotron_paths)) == expected
        if expected:
            assert read_megatron(tmp_path / "megatron" / split) == (dtype, expected)


def test_nanogpt_has_only_tokens_and_the_command_prints_their_count(sample_run, tmp_path, capsys):
    app(["export", str(sample_run), "--format", "nanogpt", "--out", str(tmp_path)], standalone_mode=False)
    stdout = capsys.readouterr().out
    for split, short_name in SHORT_SPLIT_NAMES.items():
        tokens = np.fromfile(tmp_path / f"{short_name}.bin", "<u2").tolist()
        assert tokens == concat_lists(read_input_ids(sample_run, split)) != []
        assert f"{len(tokens):,} tokens as uint16" in stdout


def test_llmc_has_the_end_token_before_each_document(sample_run, sample_mix, tmp_path):
    api.export(tmp_path / "run", sample_run, "llmc")
    api.export(tmp_path / "mix", sample_mix, "llmc")
    for split, short_name in SHORT_SPLIT_NAMES.items():
        shifted_documents = ([GPT2_END_ID, *ids[:-1]] for ids in read_input_ids(sample_run, split))
        assert read_llmc(tmp_path / f"run/{short_name}_000000.bin") == concat_lists(shifted_documents)
        mix_tokens = concat_lists(read_input_ids(sample_mix, split))
        assert read_llmc(tmp_path / f"mix/{short_name}_000000.bin") == [GPT2_END_ID, *mix_tokens]


def test_llmc_keeps_a_start_token_first_and_splits_a_large_run(large_vocabulary_run, tmp_path, monkeypatch):
    monkeypatch.setattr(export_formats, "LLMC_TOKENS_PER_FILE", 100)
    api.export(tmp_path, large_vocabulary_run, "llmc")
    paths = sorted(tmp_path.glob("*.bin"))
    assert len(paths) > 1
    assert concat_lists(map(read_llmc, paths)) == concat_lists(read_input_ids(large_vocabulary_run, "train"))


def test_jsonl_has_documents_for_a_run_and_sequences_for_a_mix(large_vocabulary_run, sample_mix, tmp_path):
    def export_records(run):
        api.export(tmp_path, run, "jsonl")
        paths = sorted(tmp_path.glob("train-*.jsonl"))
        return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]

    expected = [
        (row["text"], json.loads(row["metadata"])) for row in read_rows(large_vocabulary_run, "shards/*")
    ]
    assert [(row["text"], row["metadata"]) for row in export_records(large_vocabulary_run)] == expected
    assert export_records(sample_mix) == read_rows(sample_mix, "shards/train-*")


def test_a_vocabulary_too_large_for_the_format_is_rejected(large_vocabulary_run, tmp_path):
    with pytest.raises(CrawlmillError, match="16-bit tokens, and this vocabulary has 70,003"):
        api.export(tmp_path / "out", large_vocabulary_run, "nanogpt")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("format_name", "max_vocabulary_size"), [("nanotron", 65_536), ("megatron", 65_499)])
def test_tokens_have_16_bits_up_to_the_formats_limit(format_name, max_vocabulary_size):
    select_dtype = EXPORT_FORMATS[format_name].select_dtype
    assert select_dtype(max_vocabulary_size).itemsize == 2
    assert select_dtype(max_vocabulary_size + 1).itemsize == 4


def test_only_missing_files_are_rewritten_and_stale_files_are_deleted(sample_run, tmp_path):
    manifest = api.export(tmp_path, sample_run, "nanogpt")
    modification_time = (tmp_path / "train.bin").stat().st_mtime_ns
    (tmp_path / "val.bin").unlink()
    assert api.export(tmp_path, sample_run, "nanogpt") == manifest
    assert (tmp_path / "train.bin").stat().st_mtime_ns == modification_time
    assert (tmp_path / "val.bin").exists()
    api.export(tmp_path, sample_run, "megatron")
    assert sorted(path.name for path in tmp_path.glob("*.bin")) == ["train.bin", "validation.bin"]


def test_neither_a_foreign_file_nor_a_run_is_overwritten(sample_run, sample_mix, tmp_path):
    (tmp_path / "train.bin").write_bytes(b"foreign")
    with pytest.raises(CrawlmillError, match="would overwrite it"):
        api.export(tmp_path, sample_run, "nanogpt")
    assert (tmp_path / "train.bin").read_bytes() == b"foreign"
    mix_copy = shutil.copytree(sample_mix, tmp_path / "mix")
    with pytest.raises(CrawlmillError, match="output of another command"):
        api.export(mix_copy, mix_copy, "nanogpt")
    assert api.open_run(mix_copy).files()
