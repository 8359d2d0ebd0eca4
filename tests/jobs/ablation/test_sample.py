import json
from collections import Counter

import pytest

from corpus.errors import CrawlmillError
from jobs.ablation.sampling import SampleRequest, sample_documents
from jobs.store.run_reader import open_run
from tests.support.manifests import STORED_MANIFEST

STORED_RUN = STORED_MANIFEST.parent
ROWS = [
    {"id": str(index), "origin": f"f:{index}", "quality": index, "text": f"t{index}"} for index in range(60)
]


@pytest.fixture
def read_sample(run_command):
    return lambda *arguments: list(map(json.loads, run_command("sample", *arguments, "--json").splitlines()))


def test_a_sample_depends_on_the_seed_and_not_on_the_layout(read_sample, write_run, tmp_path):
    sample = read_sample(write_run(tmp_path / "a", ROWS), "-n", 12)
    assert len({document["id"] for document in sample}) == 12
    assert all(document["text"] == f"t{document['id']}" for document in sample)
    assert read_sample(write_run(tmp_path / "b", ROWS[::-1], file_count=5), "-n", 12) == sample
    assert read_sample(tmp_path / "b", "-n", 5) == sample[:5]
    assert read_sample(tmp_path / "b", "-n", 12, "--seed", 1) != sample


def test_a_cut_document_is_sampled_whole_and_as_often_as_any_other(write_run, tmp_path):
    segments = [{"id": f"cut#{index}", "origin": "f:cut", "text": str(index)} for index in range(12)]
    run = open_run(write_run(tmp_path, ROWS[:3] + segments, file_count=2))
    samples = [sample_documents(run, SampleRequest(1, seed)).documents for seed in range(200)]
    counts = Counter(document["text"] for [document] in samples)
    assert counts.keys() == {"t0", "t1", "t2", "\n\n".join(map(str, range(12)))}
    assert all(30 <= count <= 70 for count in counts.values())


def test_a_predicate_selects_rows(read_sample, write_run, tmp_path):
    run = write_run(tmp_path, ROWS, file_count=2)
    sample = read_sample(run, "--where", "quality >= 50 and text like '%5'", "-n", 100)
    assert [document["id"] for document in sample] == ["55"]
    assert read_sample(run, "--where", "false") == []


def test_a_stored_run_is_sampled_by_outcome(read_sample):
    assert len(read_sample(STORED_RUN, "-n", 100, "--where", "duplicate_count is null")) == 9
    assert len(read_sample(STORED_RUN, "-n", 100, "--dropped")) == 9
    sample = read_sample(STORED_RUN, "--reason", "quality", "--reason", "noai")
    assert Counter(document["reason"] for document in sample) == {"quality": 3, "noai": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--reason", "qualty"], "Its reasons are language, media_type"),
        (["--kept", "--reason", "quality"], "--kept excludes"),
        (["--dropped", "--where", "text = ''"], "--where .* cannot be evaluated"),
    ],
)
def test_invalid_selections_are_refused(run_command, arguments, message):
    with pytest.raises(CrawlmillError, match=message):
        run_command("sample", STORED_RUN, *arguments)


def test_crawled_text_cannot_control_the_terminal(run_command, write_run, tmp_path):
    payload = "\x1b[2J\x9b\x7f\u202e\rurl: forged"
    run = write_run(tmp_path, [{"id": payload, "origin": payload, "url": payload, "text": payload}])
    for options in ((), ("--json",)):
        output = run_command("sample", run, *options)
        assert "[2J" in output
        assert output.replace("\n", "").isprintable()
        assert "\nurl: forged" not in output
