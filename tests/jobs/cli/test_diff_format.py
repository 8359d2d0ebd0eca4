from jobs.ablation.configuration_diff import Difference
from jobs.cli.diff import _format_configuration


def test_an_unknown_input_size_is_omitted():
    difference = Difference("crawl: a.warc.gz", None, {"bytes": None, "documents": 100})
    [table] = _format_configuration({"inputs": [difference]})
    assert table.splitlines()[1].split() == ["crawl:", "a.warc.gz", "-", "documents", "100"]
