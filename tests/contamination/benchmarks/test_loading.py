import csv
import datetime
import decimal
import gzip
import hashlib
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contamination.benchmarks import catalogue, memory
from contamination.benchmarks.loading import choose_ngram_size, load_benchmarks
from contamination.benchmarks.settings import BenchmarkSettings
from corpus.errors import CrawlmillError
from tests.support import decontamination

QUESTION = "Which of the planets in our system has the longest day of all?"
OTHER_TEXT = "Why does a kettle sing, and then go quiet, just before it boils?"
RECORDS = [
    {"id": "q-1", "answer": "Venus turns slowest", "question": QUESTION, "category": "space"},
    {"id": "q-2", "answer": "Bubbles stop collapsing", "question": OTHER_TEXT, "category": "home"},
]
EXPECTED_TEXTS = [(row["question"], row["answer"]) for row in RECORDS]


def load_benchmark(name, path, **settings):
    return load_benchmarks({name: BenchmarkSettings(path=str(path), **settings)})[0]


def get_texts(benchmark):
    return [example.fields for example in benchmark.examples]


def write_records(path, records):
    """Write `records` in the format of the path's extension, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".arrow":
        table = pa.Table.from_pylist(records)
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0], delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(records)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records))
    else:
        content = "".join(f"{json.dumps(record)}\n" for record in records).encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize(
    ("name", "example_count", "n", "field_count"),
    [
        ("arc_challenge", 1150, 10, 2),
        ("arc_easy", 570, 9, 2),
        ("boolq", 3270, 13, 2),
        ("cb", 56, 13, 2),
        ("copa", 100, 8, 2),
        ("drop", 19, 13, 3),
        ("gsm8k", 1319, 13, 2),
        ("humaneval", 164, 13, 2),
        ("lambada", 5153, 13, 1),
        ("mbpp", 500, 13, 2),
        ("mmlu", 14042, 10, 2),
        ("multirc", 4848, 13, 3),
        ("nq_open", 3610, 9, 2),
        ("openbookqa", 500, 8, 2),
        ("piqa", 1838, 8, 2),
        ("quac", 12, 13, 3),
        ("reversed_words", 10000, 2, 2),
        ("rte", 277, 13, 2),
        ("squad", 1190, 13, 3),
        ("three_digit_addition", 2000, 8, 2),
        ("truthfulqa", 817, 11, 2),
        ("wikitext2", 62, 13, 1),
        ("winogrande", 1267, 13, 2),
        ("wsc", 104, 12, 1),
    ],
)
def test_real_benchmarks_have_the_expected_size_and_n(data, name, example_count, n, field_count):
    benchmark = load_benchmark(name, data / "benchmarks" / name)
    assert len(benchmark.examples) == example_count
    assert benchmark.n == n
    assert not benchmark.guessed_fields
    assert {len(example.fields) for example in benchmark.examples} == {field_count}
    assert len({(example.task, example.doc_id) for example in benchmark.examples}) == example_count


@pytest.mark.parametrize(("lengths", "n"), [([3] * 9, 8), ([50] * 9, 13), ([9] * 5 + [11] + [20] * 94, 11)])
def test_n_is_the_fifth_percentile_between_8_and_13(lengths, n):
    assert choose_ngram_size(np.array(lengths[::-1])) == n


@pytest.mark.parametrize("extension", ["jsonl", "jsonl.gz", "json", "csv", "tsv", "parquet", "arrow"])
def test_every_format_gives_the_same_examples_without_ids_and_labels(tmp_path, extension):
    path = write_records(tmp_path / f"quiz.{extension}", RECORDS)
    benchmark = load_benchmark("quiz", path)
    assert get_texts(benchmark) == EXPECTED_TEXTS
    assert benchmark.field_names == ("question", "answer")
    assert benchmark.guessed_fields
    assert [(example.record, example.task, example.doc_id) for example in benchmark.examples] == [
        (row, "quiz", index) for index, row in enumerate(RECORDS)
    ]
    assert benchmark.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("orientation", ["columns", "index", "split", "records", "table"])
@pytest.mark.parametrize("names", [("question", "answer"), ("sentence", "translation")])
def test_every_pandas_orientation_gives_one_example_per_row(tmp_path, orientation, names):
    pd.DataFrame(EXPECTED_TEXTS, columns=names).to_json(tmp_path / "quiz.json", orient=orientation)
    assert get_texts(load_benchmark("quiz", tmp_path / "quiz.json")) == EXPECTED_TEXTS


@pytest.mark.parametrize(
    "content",
    [
        {"text": [QUESTION, OTHER_TEXT]},
        {"name": "quiz", "num_questions": 2, "questions": [QUESTION, OTHER_TEXT]},
        {"question": [QUESTION, OTHER_TEXT], "meta": [{"year": 1}, {"year": 2}]},
        {
            "keywords": ["space"],
            "example_input_prefix": "Q: ",
            "examples": [{"input": QUESTION}, {"input": OTHER_TEXT}],
        },
    ],
)
def test_a_json_object_with_a_list_of_questions_gives_one_example_for_each(tmp_path, content):
    (tmp_path / "quiz.json").write_text(json.dumps(content))
    assert get_texts(load_benchmark("quiz", tmp_path / "quiz.json")) == [(QUESTION,), (OTHER_TEXT,)]


def test_a_json_object_with_one_question_is_one_example(tmp_path):
    (tmp_path / "quiz.json").write_text(json.dumps({"question": QUESTION, "choices": ["Venus", "Mars"]}))
    assert get_texts(load_benchmark("quiz", tmp_path / "quiz.json")) == [(QUESTION, "Venus\nMars")]


def test_json_columns_of_unequal_length_are_rejected(tmp_path):
    (tmp_path / "quiz.json").write_text(json.dumps({"question": [QUESTION, OTHER_TEXT], "answer": ["Venus"]}))
    with pytest.raises(CrawlmillError, match="differ in length"):
        load_benchmark("quiz", tmp_path / "quiz.json")


@pytest.mark.parametrize(
    ("instructions", "inputs", "expected"),
    [
        (["Answer this."] * 2, [QUESTION, OTHER_TEXT], "input"),
        ([QUESTION, OTHER_TEXT], ["a b", ""], "instruction"),
    ],
)
def test_a_repeated_instruction_is_not_the_question(tmp_path, instructions, inputs, expected):
    rows = zip(instructions, inputs, strict=True)
    records = [{"instruction": instruction, "input": text, "output": "Venus"} for instruction, text in rows]
    benchmark = load_benchmark("quiz", write_records(tmp_path / "quiz.jsonl", records))
    assert benchmark.field_names[benchmark.examples[0].question] == expected


@pytest.mark.parametrize("varying_name", ["text", "input"])
@pytest.mark.parametrize(
    ("template_name", "template_count"),
    [("system", 1), ("system", 3), ("definition", 2), ("context", 1), ("input_prefix", 1), ("question", 1)],
)
def test_a_template_of_any_name_is_not_the_question(tmp_path, template_name, template_count, varying_name):
    records = [
        {
            template_name: f"Answer the following trivia item in at most {number % template_count} words",
            varying_name: f"{QUESTION} {number}",
        }
        for number in range(20)
    ]
    benchmark = load_benchmark("quiz", write_records(tmp_path / "quiz.jsonl", records))
    assert benchmark.field_names[benchmark.examples[0].question] == varying_name


def test_a_question_with_a_row_for_each_candidate_is_still_the_question(tmp_path):
    records = [
        {"question": f"{QUESTION} {number // 6}", "candidate": f"the planet number {number}"}
        for number in range(18)
    ]
    benchmark = load_benchmark("quiz", write_records(tmp_path / "quiz.jsonl", records))
    assert benchmark.field_names[benchmark.examples[0].question] == "question"


@pytest.mark.parametrize("row", [[QUESTION, "Venus"], 5])
def test_a_row_that_does_not_match_its_json_columns_is_rejected(tmp_path, row):
    (tmp_path / "quiz.json").write_text(json.dumps({"columns": ["question"], "data": [row]}))
    with pytest.raises(CrawlmillError, match="one value for each"):
        load_benchmark("quiz", tmp_path / "quiz.json")


def test_a_text_file_has_one_example_per_line(tmp_path):
    (tmp_path / "quiz.txt").write_text(f"{QUESTION}\r\n\r\n{OTHER_TEXT}")
    assert get_texts(load_benchmark("quiz", tmp_path / "quiz.txt")) == [(QUESTION,), (OTHER_TEXT,)]


def test_dotted_paths_select_nested_fields_and_list_items(tmp_path):
    path = write_records(
        tmp_path / "q.jsonl", [{"q": {"stem": QUESTION}, "a": [{"text": "Venus"}, {"text": "Mars"}]}]
    )
    benchmark = load_benchmark("quiz", path, fields=["a.text", "q.stem", "a.0.text"], question="q.stem")
    assert get_texts(benchmark) == [("Venus\nMars", QUESTION, "Venus")]
    assert benchmark.examples[0].question == 1


def test_the_unit_can_be_characters(tmp_path):
    path = write_records(tmp_path / "q.jsonl", [{"question": "대한민국의 수도는 어디인가"}])
    assert load_benchmark("quiz", path, unit="characters").n == 12
    with pytest.raises(CrawlmillError, match="no example has 8 words"):
        load_benchmark("quiz", path)


CHOICES = {"text": ["Mars", "Venus"], "label": ["1", "2"]}
RACE_PROBLEMS = [
    {"question": "First?", "options": ["x"], "answer": "A"},
    {"question": QUESTION, "options": ["Mars", "Venus"], "answer": "B"},
]
MC1_TARGETS = {"choices": ["Venus", "Mars"], "labels": [1, 0]}
COQA_TURNS = {"questions": {"input_text": ["First?", QUESTION]}, "answers": {"input_text": ["x", "Venus"]}}
SIQA_ANSWERS = {"answerA": "Mars", "answerB": "Venus", "answerC": "Earth"}
DROP_ANSWER = {"spans": ["Venus"], "number": "", "date": {"day": "", "month": "", "year": ""}}


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("arc_easy", {"question": QUESTION, "choices": CHOICES, "answerKey": "2"}),
        ("openbookqa", {"question_stem": QUESTION, "choices": CHOICES, "answerKey": "2"}),
        ("mmlu", {"question": QUESTION, "subject": "astronomy", "choices": ["Mars", "Venus"], "answer": 1}),
        ("hellaswag", {"ctx_a": QUESTION, "ctx_b": "", "endings": ["Mars", "[step]Venus"], "label": "1"}),
        ("winogrande", {"sentence": QUESTION, "option1": "Mars", "option2": "Venus", "answer": "2"}),
        ("wsc273", {"text": QUESTION, "options": ["Mars", "Venus"], "label": 1}),
        ("triviaqa", {"question": QUESTION, "answer": {"value": "Venus", "aliases": ["Hesperus"]}}),
        ("webqs", {"question": QUESTION, "answers": ["Venus", "Hesperus"]}),
        ("truthfulqa", {"question": QUESTION, "mc1_targets": MC1_TARGETS}),
        ("wmt14_fr_en", {"translation": {"en": "Venus", "fr": QUESTION}}),
        ("race_high", {"article": OTHER_TEXT, "problems": repr(RACE_PROBLEMS)}),
        ("coqa", {"story": OTHER_TEXT, **COQA_TURNS}),
        ("squad", {"context": OTHER_TEXT, "question": QUESTION, "answers": {"text": ["Venus", "Hesperus"]}}),
        ("record", {"passage": OTHER_TEXT, "query": f"{QUESTION}@placeholder", "answers": ["Venus"]}),
        ("mmlu_pro", {"question": QUESTION, "options": ["Mars", "Venus"], "answer": "B", "category": "law"}),
        ("gpqa", {"Question": QUESTION, "Correct Answer": "Venus", "Incorrect Answer 1": "Mars"}),
        ("math", {"problem": QUESTION, "solution": "Venus", "type": "Algebra"}),
        ("MATH-500", {"problem": QUESTION, "solution": "Venus", "answer": "2"}),
        ("aime24", {"Problem": QUESTION, "Solution": OTHER_TEXT, "Answer": "Venus"}),
        ("aime_2025", {"problem": QUESTION, "answer": "Venus"}),
        ("bbh", {"input": QUESTION, "target": "Venus"}),
        ("commonsense_qa", {"question": QUESTION, "choices": CHOICES, "answerKey": "2"}),
        ("siqa", {"context": OTHER_TEXT, "question": QUESTION, "label": "2", **SIQA_ANSWERS}),
        ("sciq", {"support": OTHER_TEXT, "question": QUESTION, "correct_answer": "Venus"}),
        ("drop", {"passage": OTHER_TEXT, "question": QUESTION, "answer": DROP_ANSWER}),
    ],
)  # fmt: skip
def test_hub_layouts_give_the_passage_question_and_correct_answer(tmp_path, name, record):
    benchmark = load_benchmark(name, write_records(tmp_path / "rows.parquet", [record]))
    (example,) = benchmark.examples
    assert benchmark.known
    assert example.fields in [(QUESTION, "Venus"), (OTHER_TEXT, QUESTION, "Venus")]
    assert example.fields[example.question] == QUESTION


@pytest.mark.parametrize("name", ["wsc", "lambada_standard", "wikitext2"])
def test_a_tokenized_benchmark_has_its_clitics_rejoined(tmp_path, name):
    path = write_records(tmp_path / "rows.jsonl", [{"text": "Ann 's cat did n't and wouldn 't sit"}])
    assert get_texts(load_benchmark(name, path)) == [("Ann's cat didn't and wouldn't sit",)]


def test_headerless_mmlu_files_are_numbered_from_zero_per_subject(tmp_path):
    for split in ("dev", "test"):
        (tmp_path / split).mkdir()
        for subject in ("virology", "world_religions"):
            (tmp_path / split / f"{subject}_{split}.csv").write_text(
                f'{QUESTION},a,b,{split},d,C\n"{OTHER_TEXT}",1,2,3,4,A\n'
            )
    benchmark = load_benchmark("mmlu", tmp_path)
    assert get_texts(benchmark) == [(QUESTION, "test"), (OTHER_TEXT, "1")] * 2
    assert [f"{example.task} {example.doc_id}" for example in benchmark.examples] == [
        f"mmlu_{subject} {index}" for subject in ("virology", "world_religions") for index in (0, 1)
    ]


def test_only_the_scored_config_and_split_is_read_from_a_directory(tmp_path):
    for config in ("main", "socratic"):
        for split in ("train", "test"):
            path = tmp_path / config / f"{split}-00000-of-00001.parquet"
            write_records(path, [{"question": config, "answer": split}])
    assert get_texts(load_benchmark("GSM8K", tmp_path)) == [("main", "test")]
    with pytest.raises(CrawlmillError, match="several splits"):
        load_benchmark("quiz", tmp_path)


def test_a_glob_selects_matching_files_but_not_the_contents_of_matching_directories(tmp_path):
    write_records(tmp_path / "part-0.jsonl", RECORDS[:1])
    write_records(tmp_path / "part-1.jsonl", RECORDS[1:])
    write_records(tmp_path / "part-train" / "part-0.jsonl", RECORDS[:1])
    assert get_texts(load_benchmark("quiz", tmp_path / "part-*")) == EXPECTED_TEXTS
    assert get_texts(load_benchmark("quiz", tmp_path / "**/part-0.jsonl")) == EXPECTED_TEXTS[:1] * 2


def test_metadata_files_in_a_directory_are_not_examples(tmp_path):
    write_records(tmp_path / "quiz.jsonl", RECORDS)
    for name in ("README.txt", "requirements.txt", "state.json", "._quiz.jsonl"):
        (tmp_path / name).write_text(OTHER_TEXT)
    assert get_texts(load_benchmark("quiz", tmp_path)) == EXPECTED_TEXTS


def test_a_harness_log_gives_each_document_once_in_order(tmp_path):
    lines = [
        {"doc_id": index, "doc": RECORDS[index], "filter": name}
        for name in ("strict", "loose")
        for index in (1, 0)
    ]
    benchmark = load_benchmark(
        "quiz", write_records(tmp_path / "samples_my_task_2026-01-02T03-04-05.678901.jsonl", lines)
    )
    assert get_texts(benchmark) == EXPECTED_TEXTS
    assert [(example.task, example.doc_id) for example in benchmark.examples] == [
        ("my_task", 0),
        ("my_task", 1),
    ]


def test_values_without_a_json_type_are_written_to_the_splits(tmp_path):
    non_json_values = {
        "image": {"bytes": b"\x89PNG"},
        "price": decimal.Decimal("1.50"),
        "took": datetime.timedelta(seconds=61),
        "day": datetime.date(2020, 1, 2),
    }
    benchmark = load_benchmark(
        "quiz", write_records(tmp_path / "quiz.parquet", [RECORDS[0] | non_json_values])
    )
    assert get_texts(benchmark) == EXPECTED_TEXTS[:1]
    decontamination.run_audit(tmp_path, [benchmark], [])
    written = {"image": {"bytes": "iVBORw=="}, "price": "1.50", "took": "0:01:01", "day": "2020-01-02"}
    assert json.loads((tmp_path / "benchmarks/quiz/clean.jsonl").read_text()) == RECORDS[0] | written


def test_surrogates_big_integers_and_nan_are_written_to_the_splits(tmp_path):
    row = {"question": f"{QUESTION} \ud83d", "answer": 10**30 + 1, "weight": float("nan")}
    benchmark = load_benchmark(
        "quiz", write_records(tmp_path / "quiz.jsonl", [row]), fields=["question", "answer"]
    )
    assert decontamination.run_audit(tmp_path, [benchmark], [QUESTION]).benchmarks["quiz"].dirty == 1
    written = json.loads((tmp_path / "benchmarks/quiz/dirty.jsonl").read_text())
    assert (written["question"][: len(QUESTION)], written["answer"]) == (QUESTION, 10**30 + 1)


@pytest.mark.parametrize(
    ("name", "rows", "settings", "message"),
    [
        ("quiz", RECORDS, {"fields": ["prompt"]}, r"the field 'prompt'.\n.*'id', 'answer', 'question'"),
        ("quiz", RECORDS, {"question": "id"}, "not among the fields"),
        ("quiz", RECORDS, {"fields": ["answer"]}, "nothing could be matched"),
        ("quiz", [{"id": 1, "label": "A"}], {}, "no text field was detected"),
        ("quiz", [], {}, "contains no examples"),
        ("boolq", RECORDS, {}, "expected the fields passage, question"),
        ("gsm8k", [*RECORDS, {"question": QUESTION}], {}, "example 2 lacks"),
        ("piqa", [{"goal": QUESTION, "sol1": "a", "sol2": "b", "label": 2}], {}, "none of 0, 1"),
        ("../up", RECORDS, {}, "cannot name a benchmark"),
        ("summary.csv", RECORDS, {}, "cannot name a benchmark"),
        ("gpt3", RECORDS, {}, "is a group"),
    ],
)  # fmt: skip
def test_an_invalid_benchmark_is_rejected_by_name(tmp_path, name, rows, settings, message):
    with pytest.raises(CrawlmillError, match=message) as raised:
        load_benchmark(name, write_records(tmp_path / "rows.jsonl", rows), **settings)
    assert name in str(raised.value)
    assert str(raised.value).count("\n") <= 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("quiz", f"id,question\n1,{QUESTION}\n```\n", "row 2 .* any text"),
        ("mmlu", "a,b,c,d,A\n", "row 1 .* columns"),
    ],
)
def test_a_csv_row_that_is_not_an_example_is_rejected(tmp_path, name, text, message):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(CrawlmillError, match=message):
        load_benchmark(name, tmp_path / "rows.csv")


@pytest.mark.parametrize(
    "rows",
    [
        [(QUESTION, "Venus"), (OTHER_TEXT, "Steam")],
        [("Hottest planet?", "source"), (OTHER_TEXT, "Steam")],
        [("the hottest planet", "Venus"), ("a cold planet", "Mars"), (OTHER_TEXT, "Steam")],
        [("the sun", "yes"), (OTHER_TEXT, "no"), (QUESTION, "yes")],
        [(QUESTION,), (OTHER_TEXT,)],
    ],
)
def test_a_csv_file_without_a_header_keeps_its_first_example(tmp_path, rows):
    with (tmp_path / "quiz.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    for settings in ({}, {"fields": ["column_1"]}):
        examples = load_benchmark("quiz", tmp_path / "quiz.csv", **settings).examples
        assert [(example.fields[0], *example.answers) for example in examples] == rows


@pytest.mark.parametrize("header", ["Frage,Antwort", "Question,What most of the raters said?", "text,"])
def test_a_csv_header_is_not_an_example(tmp_path, header):
    (tmp_path / "quiz.csv").write_text(f"{header}\n{QUESTION},Venus\n{QUESTION},Mars\n")
    expected = [(QUESTION, "Venus"), (QUESTION, "Mars")]
    assert get_texts(load_benchmark("quiz", tmp_path / "quiz.csv")) == expected


def test_a_custom_benchmark_may_have_the_name_math(tmp_path):
    benchmark = load_benchmark("math", write_records(tmp_path / "rows.jsonl", RECORDS))
    assert get_texts(benchmark) == EXPECTED_TEXTS
    assert (benchmark.known, benchmark.guessed_fields) == (False, True)
    assert {example.task for example in benchmark.examples} == {"math"}


@pytest.mark.parametrize(
    ("limit_name", "limit", "message"),
    [("MAX_RECORDS", 30, "30 records"), ("MAX_RECORD_MEMORY", 1 << 20, "1 MiB")],
)
def test_the_memory_limits_apply_to_all_decompressed_benchmarks(
    tmp_path, monkeypatch, limit_name, limit, message
):
    monkeypatch.setattr(memory, limit_name, limit)
    path = write_records(tmp_path / "rows.jsonl.gz", [{"question": QUESTION * 500}] * 20)
    settings = BenchmarkSettings(path=str(path))
    assert len(load_benchmarks({"first": settings})[0].examples) == 20
    with pytest.raises(CrawlmillError, match=f"Benchmark second.* over {message}"):
        load_benchmarks({"first": settings, "second": settings})


def test_a_missing_file_is_reported_with_its_path(tmp_path):
    with pytest.raises(CrawlmillError, match=r"Benchmark quiz: .*missing.jsonl does not exist"):
        load_benchmark("quiz", tmp_path / "missing.jsonl")


def test_every_member_of_the_gpt3_group_can_be_downloaded():
    members = catalogue.list_group_members("gpt3")
    assert {"lambada", "race_middle", "anli_r3", "wmt16_ro_en"} <= set(members)
    assert not {"mmlu", "gsm8k"} & set(members)
    assert all(spec.repo or spec.url for spec in map(catalogue.find_spec, members))
