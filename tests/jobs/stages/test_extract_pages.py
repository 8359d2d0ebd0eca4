import collections

from corpus.warc.pages import Page
from filters.pages import PageFilterConfig
from jobs.stages.extract.pages import iter_page_batches

CANTONESE = "佢哋琴日冇返工，因為條橋封咗，我唔知點解佢咁嬲，你喺邊度食緊飯呀？我哋一齊去睇戲啦。" * 5


def extract_row(languages):
    payload = CANTONESE.encode()
    page = Page("id", "origin", None, None, None, payload=payload, is_text=True, languages=["zh"])
    [batch] = iter_page_batches(
        [page],
        "crawl",
        PageFilterConfig("fast", languages),
        isolate_parser=False,
        extractor_counts=collections.Counter(),
    )
    return batch.to_pylist()[0]


def test_the_crawl_metadata_drops_a_page_before_detection():
    row = extract_row(("en",))
    assert (row["reason"], row["language"], row["language_score"]) == ("language", "zh", None)


def test_the_crawl_metadata_is_ignored_for_a_language_that_it_cannot_name():
    row = extract_row(("yue",))
    assert (row["reason"], row["language"]) == (None, "yue")
    assert 0.5 <= row["language_score"] <= 1
