import re
import shutil

import fsspec
import pyarrow.parquet as pq
import pytest

from corpus.errors import CrawlmillError
from corpus.manifest import MixManifest
from jobs.cli.main import main
from jobs.reporting.explain import explain_document
from jobs.stages.registry import describe_drop_reason
from jobs.store.run_reader import Run, open_run
from tests.support.runs import read_rows


def get_explanation(run_directory, query):
    return explain_document(open_run(run_directory), query, describe_drop_reason)


def test_every_page_has_the_same_explanation_by_url_id_and_origin(sample_run):
    for row in read_rows(sample_run, "dropped/*") + read_rows(sample_run, "shards/*"):
        document_id = row["id"].partition("#")[0]
        queries = (row["url"], document_id, document_id.strip("<>"), row["origin"])
        [text] = {get_explanation(sample_run, query) for query in queries}
        assert text.count("Outcome") == 1
        outcome = f"Dropped by {row['stage']}: {row['reason']}. " if "stage" in row else "Kept"
        assert f"Outcome   {outcome}" in text
        if row["quality"] is not None:
            result = "Dropped" if row.get("reason") == "quality" else "Kept"
            probability = (2 - row["quality"]) ** -9
            assert f"{result} by Pareto sampling (keep probability {probability:.2%})" in text


def test_the_shard_and_row_index_locate_the_document_or_segment(sample_run):
    for row in read_rows(sample_run, "shards/*"):
        text = get_explanation(sample_run, row["id"].replace("<", "").replace(">", ""))
        [(shard_path, row_index)] = re.findall(r"(shards/\S+), row (\d+)", text)
        assert pq.read_table(sample_run / shard_path)["id"][int(row_index)].as_py() == row["id"]


def test_a_duplicate_and_its_representative_refer_to_each_other(sample_run):
    [duplicate] = [row for row in read_rows(sample_run, "dropped/*") if row["reason"] == "near_duplicate"]
    [representative] = [
        row for row in read_rows(sample_run, "shards/*") if row["id"] == duplicate["duplicate_of"]
    ]
    for queried_row, related_row in ((duplicate, representative), (representative, duplicate)):
        text = get_explanation(sample_run, queried_row["origin"])
        assert related_row["url"] in text
        assert f"similarity {duplicate['similarity']:.3f}" in text


def test_a_variant_of_a_url_is_found(sample_run):
    url = read_rows(sample_run, "shards/*")[0]["url"]
    for variant in (url.replace("https://", "http://www."), f" {url.partition('//')[2]}/#top\n"):
        assert get_explanation(sample_run, variant) == get_explanation(sample_run, url)


@pytest.mark.parametrize(
    ("origin", "outcome"),
    [("in.jsonl:3", "Kept, with benchmark text cut out"), ("in.jsonl:4", "nothing_left")],
)
def test_a_cut_names_its_example_for_kept_and_dropped_documents(injection_run, origin, outcome):
    question = open_run(injection_run).examples("quiz")[1]["text"]
    [cut] = [row for row in read_rows(injection_run, "cuts/*") if row["origin"] == origin]
    text = get_explanation(injection_run, origin)
    assert outcome in text
    assert f"{cut['start']:,} to {cut['end']:,}: quiz, example 1" in text
    assert question[:100] in text


def test_documents_that_share_an_id_are_explained_separately(injection_run):
    text = get_explanation(injection_run, "repeated")
    assert text.count("Outcome") == 3
    assert "one of these" in text
    assert "may be its copies" in text


def test_the_command_escapes_terminal_control_sequences(injection_run, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as exit_info:
        main(["explain", str(injection_run), "in.jsonl:0"])
    text = capsys.readouterr().out
    assert exit_info.value.code == 0
    assert r"low\x1b[2J" in text
    assert text.replace("\n", "").isprintable()
    assert "Score 0.125. The threshold is 0.5." in text


def test_after_overlap_only_documents_cited_as_evidence_are_known(overlap_run):
    assert "quiz, example 1: dirty" in get_explanation(overlap_run, "in.jsonl:3")
    with pytest.raises(CrawlmillError, match="keeps no list"):
        get_explanation(overlap_run, "in.jsonl:0")


@pytest.mark.parametrize("query", ["https://nowhere.example/", "in.jsonl:", "repeat", ".*", "\udcff", " "])
def test_an_unknown_page_is_an_error(injection_run, query):
    with pytest.raises(CrawlmillError, match=r"is not the URL|is blank"):
        get_explanation(injection_run, query)


def test_a_missing_file_is_reported_instead_of_an_unknown_page(injection_run, tmp_path):
    shutil.copytree(injection_run, tmp_path / "out", ignore=shutil.ignore_patterns("work", "dropped"))
    with pytest.raises(CrawlmillError, match=r"dropped/part-00000\.parquet is missing"):
        get_explanation(tmp_path / "out", "in.jsonl:0")


def test_no_local_disk_work_directory_or_text_column_is_needed(injection_run, monkeypatch):
    expected = get_explanation(injection_run, "in.jsonl:3")
    memory_filesystem = fsspec.filesystem("memory")
    for path in [*open_run(injection_run).manifest["files"], "manifest.json"]:
        memory_filesystem.pipe(f"/explained/{path}", (injection_run / path).read_bytes())
    read_row_group = pq.ParquetFile.read_row_group
    columns_read = set()

    def read_and_record_columns(*arguments, **options):
        table = read_row_group(*arguments, **options)
        columns_read.update(table.column_names)
        return table

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", read_and_record_columns)
    assert get_explanation("memory://explained", "in.jsonl:3") == expected
    assert "url" in columns_read
    assert not columns_read & {"text", "input_ids", "metadata"}


def test_a_mix_is_refused():
    mix = Run("mixed", MixManifest.model_construct(command="mix"))
    with pytest.raises(CrawlmillError, match="Pass the run that it read"):
        explain_document(mix, "page", describe_drop_reason)
