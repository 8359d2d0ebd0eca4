"""Complete `dedup` runs, checked against brute-force Jaccard similarity."""

import collections
import itertools
import json
import random
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from datasketch import MinHash, MinHashLSH

from corpus.errors import CrawlmillError
from corpus.readers.records import read_records
from dedup.minhash import shingles
from jobs import api
from jobs.spark import shared_list, shuffle
from jobs.stages.dedup import job, resolution
from tests.support.reference_words import compute_shingles, compute_similarity
from tests.support.runs import generate_prose, read_rows, write_jsonl


class DedupRun(NamedTuple):
    kept: list[dict]
    dropped: list[dict]
    summary: dict  # the manifest's `dedup`


@pytest.fixture
def run_dedup(spark, tmp_path):
    """A function that deduplicates records or texts. A text's id is `name` followed by its index."""

    def run_on_documents(documents, name="out", file_count=3, **options):
        records = [
            {"id": f"{name}{index:05}", "text": document} if isinstance(document, str) else document
            for index, document in enumerate(documents)
        ]
        input_directory = tmp_path / f"{name}-in"
        output_directory = tmp_path / name
        for file_index in range(file_count):
            write_jsonl(input_directory / f"{file_index}.jsonl", records[file_index::file_count])
        manifest = api.run(output_directory, input_directory, command="dedup", spark=spark, **options)
        kept = read_rows(output_directory, "documents/*")
        return DedupRun(kept, read_rows(output_directory, "dropped/*"), manifest["dedup"])

    return run_on_documents


def replace_words(text, count, seed, separator=" "):
    """Return `text` with `count` random words replaced, or characters if `separator` is empty."""
    rng = random.Random(seed)
    words = text.split(separator) if separator else list(text)
    for index in rng.sample(range(len(words)), count):
        words[index] = f"edit{rng.randrange(10**9)}" if separator else rng.choice("甲乙丙丁")
    return separator.join(words)


def generate_chain(length):
    """Return texts of which each differs from its predecessor in one word."""
    texts = [generate_prose(0, 400)]
    for seed in range(1, length):
        texts.append(replace_words(texts[-1], 1, seed))
    return texts


def get_input_index(row):
    return int(row["id"].removeprefix("out"))


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def assert_valid_removals(texts, result):
    kept_text_by_id = {row["id"]: row["text"] for row in result.kept}
    assert len(result.kept) + len(result.dropped) == len(texts)
    for row in result.dropped:
        expected = compute_similarity(texts[get_input_index(row)], kept_text_by_id[row["duplicate_of"]])
        assert row["similarity"] == pytest.approx(expected)
        assert expected >= 0.8


def find_similar_pairs(texts, min_similarity):
    shingle_sets = [compute_shingles(text) for text in texts]
    postings = collections.defaultdict(list)
    for index, shingle_set in enumerate(shingle_sets):
        for shingle in shingle_set:
            postings[shingle].append(index)
    intersection_sizes = collections.Counter(
        pair for indices in postings.values() for pair in itertools.combinations(indices, 2)
    )
    return [
        (left, right)
        for (left, right), size in intersection_sizes.items()
        if size / (len(shingle_sets[left]) + len(shingle_sets[right]) - size) >= min_similarity
    ]


def test_edited_copies_of_real_text_are_removed_in_favor_of_a_similar_kept_document(run_dedup, data):
    path = sorted((data / "reference").glob("webtext*"))[0]
    records = itertools.islice(read_records(str(path)), 500)
    originals = [record["text"] for record in records if record["text"].count(" ") > 200]
    copies = [
        replace_words(text, 1 + seed % 12, seed)
        for index, text in enumerate(originals)
        for seed in (index, index + 1001)
    ]
    texts = originals + copies
    random.Random(0).shuffle(texts)
    result = run_dedup(texts)
    assert_valid_removals(texts, result)
    kept_indices = set(map(get_input_index, result.kept))
    similar_pairs = find_similar_pairs(texts, 0.9)
    missed_pairs = [pair for pair in similar_pairs if kept_indices.issuperset(pair)]
    assert len(similar_pairs) > 200
    assert len(missed_pairs) <= 0.01 * len(similar_pairs)


def test_a_corpus_without_duplicates_is_unchanged(run_dedup):
    short_texts = ["👍", "👍👍", "🎉", "!!!", "???", "...", "a", "b", "a b", "b a", "yes", "no"]
    texts = [generate_prose(seed) for seed in range(50)] + short_texts
    result = run_dedup(texts, file_count=1)
    assert [row["text"] for row in result.kept] == texts
    assert result.dropped == []
    assert result.summary["cluster_sizes"] == {}


def test_only_duplicates_are_removed_in_any_script_and_in_code(run_dedup):
    rng = random.Random(1)

    def generate_text(first_code_point, separator, word_length):
        letters = [chr(first_code_point + offset) for offset in range(26)]
        return separator.join("".join(rng.choices(letters, k=word_length)) for _ in range(400))

    def generate_code():
        return "\n".join(f"x{rng.randrange(99)} = f(a[{rng.randrange(99)}], b);" for _ in range(99))

    originals = [generate_text(0xAC00, " ", 3) for _ in range(4)]  # Korean
    originals += [generate_text(0x4E00, "", 1) for _ in range(4)]  # Chinese
    originals += [generate_text(0x627, " ", 4) for _ in range(4)]  # Arabic
    originals += [generate_code() for _ in range(4)]
    copies = [replace_words(text, 1, 0, " " if " " in text else "") for text in originals]
    texts = [*originals, *copies, "👍", "👍"]
    result = run_dedup(texts)
    assert sorted(row["text"] for row in result.kept) == sorted([*originals, "👍"])
    assert_valid_removals(texts, result)


def test_a_chain_of_similar_documents_does_not_merge_its_ends(run_dedup):
    texts = generate_chain(200)
    result = run_dedup(texts, file_count=4)
    assert_valid_removals(texts, result)
    assert 10 < len(result.kept) < 50
    assert not find_similar_pairs([row["text"] for row in result.kept], 0.9)
    assert sum(int(size) * count for size, count in result.summary["cluster_sizes"].items()) >= 199


def test_the_result_does_not_depend_on_the_number_of_tasks(run_dedup, monkeypatch):
    records = [{"id": f"{index:05}", "text": text} for index, text in enumerate(generate_chain(30))]
    expected = run_dedup(records, "one_task")
    monkeypatch.setattr(job, "MAX_GROUP_BYTES", 1)
    monkeypatch.setattr(resolution, "MAX_EDGES_PER_TASK", 1)
    result = run_dedup(records, "many_tasks")
    assert result.kept == expected.kept
    assert result.dropped == expected.dropped
    assert result.summary["undecided"] == 0


def test_only_duplicates_are_removed_among_pages_that_share_a_template(run_dedup):
    template = generate_prose("template", 200)
    pages = [f"{template} {generate_prose(seed, 52)}" for seed in range(5000)]
    assert 0.62 < compute_similarity(pages[0], pages[1]) < 0.68
    texts = pages + [replace_words(pages[index], 2, index) for index in range(0, 5000, 50)]
    result = run_dedup(texts)
    assert sorted(map(get_input_index, result.dropped)) == list(range(5000, 5100))
    assert_valid_removals(texts, result)
    assert result.summary["pairs_compared"] < 40 * len(texts)


def generate_templated_pages(page_count, pair_count):
    """Return pages with a mutual similarity of 0.78. The last ones have 0.82 with the first `pair_count`."""
    template = generate_prose("template", 223)
    pages = [f"{template} {generate_prose(seed, 33)}" for seed in range(page_count)]
    copies = [
        f"{' '.join(page.split()[:232])} {generate_prose(f'copy{index}', 24)}"
        for index, page in enumerate(pages[:pair_count])
    ]
    assert 0.76 < compute_similarity(pages[0], pages[1]) < 0.79
    assert 0.80 < compute_similarity(pages[0], copies[0]) < 0.83
    return pages + copies


def test_pairs_just_above_a_templates_similarity_are_found_by_any_number_of_tasks(run_dedup, monkeypatch):
    texts = generate_templated_pages(1500, 200)
    result = run_dedup(texts)
    assert_valid_removals(texts, result)
    assert len(result.dropped) >= 0.97 * 200
    monkeypatch.setattr(job, "MAX_GROUP_BYTES", 1)
    monkeypatch.setattr(shuffle, "MAX_SHUFFLE_BLOCKS", 1)
    monkeypatch.setattr(shared_list, "MAX_INLINE_BYTES", 0)
    monkeypatch.setattr(job, "SHINGLES_PER_FREQUENCY_PARTITION", 150_000)
    records = [{"id": f"out{index:05}", "text": text} for index, text in enumerate(texts)]
    assert run_dedup(records, "many_tasks") == result


def test_pages_that_match_by_their_template_alone_are_removed_from_an_oversized_bucket(run_dedup):
    template = generate_prose("template", 200)
    long_pages = [f"{template} {generate_prose(seed, 50)}" for seed in range(900)]
    short_pages = [f"{template} {generate_prose(f'short{seed}', 15)}" for seed in range(100)]
    texts = long_pages + short_pages
    result = run_dedup(texts)
    assert_valid_removals(texts, result)
    assert sorted(map(get_input_index, result.dropped)) == list(range(901, 1000))


def test_few_similar_pairs_remain_among_edited_copies_that_share_only_frequent_shingles(run_dedup):
    original = generate_prose("original", 300)
    texts = [replace_words(original, 4, seed) for seed in range(300)]
    result = run_dedup(texts, file_count=1)
    assert_valid_removals(texts, result)
    greedy_sets = []
    for shingle_set in map(compute_shingles, texts):
        if all(len(shingle_set & kept) < 0.8 * len(shingle_set | kept) for kept in greedy_sets):
            greedy_sets.append(shingle_set)
    assert len(result.kept) <= 1.05 * len(greedy_sets)


def test_duplicate_counts_add_up_over_a_chain_of_commands(run_dedup, spark, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "MAX_GROUP_BYTES", 1)
    text = generate_prose(1)
    first = run_dedup([text, *[text + " more"] * 4, text, text, generate_prose(2)], "first")
    assert {row["id"]: row["duplicate_count"] for row in first.kept} == {"first00000": 7, "first00007": 1}
    more = write_jsonl(
        tmp_path / "more.jsonl", [{"id": "a", "text": text}, {"id": "b", "text": generate_prose(3)}]
    )
    api.run(tmp_path / "second", [tmp_path / "first", more], command="dedup", spark=spark)
    counts = {row["id"]: row["duplicate_count"] for row in read_rows(tmp_path / "second", "documents/*")}
    assert counts == {"a": 8, "b": 1, "first00007": 1}


def test_documents_rank_by_curated_source_then_quality_then_id(run_dedup, tmp_path):
    books = write_jsonl(tmp_path / "books.jsonl", [{"id": "z", "text": generate_prose(1)}])
    documents = [
        {"id": "a", "text": generate_prose(1), "quality": 1},
        {"id": "b", "text": generate_prose(1) + " more", "quality": 1, "snapshot": "other"},
        {"id": "c", "text": generate_prose(2), "quality": 0.2},
        {"id": "d", "text": generate_prose(2) + " more", "quality": 0.3},
        {"id": "g", "text": generate_prose(2), "quality": 0.1},
        {"id": "f", "text": generate_prose(3)},
        {"id": "e", "text": generate_prose(3)},
        {"id": "e", "text": generate_prose(4)},
    ]
    result = run_dedup(documents, sources={"books": books})
    assert {row["id"]: (row["duplicate_of"], row["reason"]) for row in result.dropped} == {
        "a": ("z", "exact_duplicate"),
        "b": ("z", "near_duplicate"),
        "c": ("d", "near_duplicate"),
        "g": ("d", "near_duplicate"),
        "f": ("e", "exact_duplicate"),
    }
    assert result.summary["removed_by_source"] == {"books": 0, "crawl": 5}
    assert result.summary["cluster_sizes"] == {"2": 1, "3": 2}


@pytest.mark.parametrize(("scope", "expected_count"), [("snapshot", 2), ("all", 1)])
def test_snapshots_are_deduplicated_separately_unless_the_scope_is_all(run_dedup, scope, expected_count):
    documents = [
        {"text": generate_prose(1) + suffix, "snapshot": snapshot}
        for snapshot in ("one", "two")
        for suffix in ("", " more")
    ]
    assert len(run_dedup(documents, settings={"dedup.scope": scope}).kept) == expected_count


def test_against_removes_duplicates_of_a_corpus_or_run_without_modifying_it(run_dedup, tmp_path, sample_run):
    old_run = tmp_path / "old"
    run_dedup([generate_prose(seed) for seed in (0, 0, 1, 2)], old_run.name)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [{"id": id, "text": generate_prose(3)} for id in "pq"])
    shard_row = max(read_rows(sample_run, "shards/*"), key=lambda row: len(row["text"]))
    modification_times = get_modification_times(old_run)
    texts = [
        generate_prose(1),
        replace_words(generate_prose(2), 1, 0),
        replace_words(generate_prose(3), 1, 0),
        shard_row["text"] + " more",
        generate_prose(4),
    ]
    result = run_dedup(texts, file_count=1, against=[old_run, corpus, sample_run])
    assert [row["text"] for row in result.kept] == [generate_prose(4)]
    assert [row["duplicate_of"] for row in result.dropped] == ["old00002", "old00003", "p", shard_row["id"]]
    assert get_modification_times(old_run) == modification_times
    with pytest.raises(CrawlmillError, match="shingle_words = 5, and this run's have 3"):
        run_dedup(texts, "other", against=old_run, settings={"dedup.shingle_words": 3})


def test_published_signatures_can_be_queried_with_datasketch(sample_run):
    parameters = json.loads((sample_run / "manifest.json").read_text())["signatures"]
    index = MinHashLSH(num_perm=parameters["permutations"], params=(16, 8))
    for row in read_rows(sample_run, "signatures/*"):
        index.insert(row["id"], MinHash(hashvalues=np.frombuffer(row["signature"], "<u4"), scheme="affine32"))
    for row in read_rows(sample_run, "shards/*"):
        query = MinHash(hashfunc=int, scheme="affine32")
        query.update_batch((shingles(pa.array([row["text"]]), 5).hashes & 0xFFFFFFFF).tolist())
        assert index.query(query) == [row["id"]]
