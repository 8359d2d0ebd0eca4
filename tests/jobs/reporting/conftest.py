import pytest

from tests.support.runs import generate_prose, write_jsonl

INJECTION_PAYLOAD = (
    "</p></style><script>document.title='run'</script><img src=//127.0.0.1:9/x onerror=alert(1)>"
    " \u202e ada@engine.example.org"
)


def create_injection_document(name, score, text):
    return {
        "id": f"{name}\x1b[2J",
        "url": f"javascript:alert('{name}')//\"><script>alert(3)</script>\x1b]0;x\x07",
        "quality": score,
        "text": text,
        "language": "en",
    }


@pytest.fixture(scope="session")
def injection_run(spark, tmp_path_factory):
    """A run without a validation split, whose texts, URLs and ids contain HTML and terminal escapes."""
    from jobs import api

    directory = tmp_path_factory.mktemp("injection")
    question = generate_prose("question", 30)
    copied_text = generate_prose("copied", 400)
    contaminated_text = (
        f"{generate_prose('before')} <script>alert(2)</script> {question} {generate_prose('after')}"
    )
    documents = [
        create_injection_document("low", 0.125, f"{INJECTION_PAYLOAD} {generate_prose('low')}"),
        create_injection_document("best", 0.875, f"{INJECTION_PAYLOAD} {copied_text}"),
        create_injection_document("copy", 0.75, f"{INJECTION_PAYLOAD} unlike {copied_text}"),
        create_injection_document("cut", 0.75, contaminated_text),
        create_injection_document("all cut", 0.75, question),
        *(
            {"id": "repeated", "quality": 1, "language": "en", "text": generate_prose(seed)}
            for seed in (0, 1, 0)
        ),
        {"url": "http://<script>.example/", "language": "de", "text": INJECTION_PAYLOAD},
    ]
    benchmark_path = write_jsonl(directory / "quiz.jsonl", [generate_prose("unseen", 30), question])
    api.run(
        directory / "out",
        write_jsonl(directory / "in.jsonl", documents),
        benchmarks=f"quiz={benchmark_path}",
        settings={
            "quality.column": "quality",
            "quality.rule": "threshold",
            "quality.threshold": 0.5,
            "validation.fraction": 0,
        },
        spark=spark,
    )
    return directory / "out"


@pytest.fixture(scope="session")
def overlap_run(spark, injection_run):
    """`overlap` on the input of `injection_run`."""
    from jobs import api

    directory = injection_run.parent
    benchmark = f"quiz={directory / 'quiz.jsonl'}"
    api.run(
        directory / "overlap", directory / "in.jsonl", command="overlap", benchmarks=benchmark, spark=spark
    )
    return directory / "overlap"


@pytest.fixture(scope="session")
def empty_run(spark, tmp_path_factory):
    """`extract` that keeps no document."""
    from jobs import api

    directory = tmp_path_factory.mktemp("empty")
    api.run(directory / "out", write_jsonl(directory / "in.jsonl", [" "]), command="extract", spark=spark)
    return directory / "out"
