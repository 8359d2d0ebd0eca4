import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from corpus import schema
from corpus.jit import get_string_buffers
from corpus.readers import records
from corpus.words import hash_words
from filters import language, language_model
from filters.language import is_certainly_other_language
from filters.language_codes import get_detectable_languages, normalize_language_code
from tests.support import reference_words

SENTENCES = {
    "en": "They said that the bridge would be closed because of the flood, but it was open. ",
    "de": "Die Brücke wurde wegen des Hochwassers gesperrt, aber wir sind trotzdem angekommen. ",
    "fr": "Le pont était fermé à cause de la crue, mais nous sommes quand même arrivés à l'heure. ",
    "ru": "Мост был закрыт из-за наводнения, но мы всё равно приехали вовремя и остались довольны. ",
    "zh": "由于洪水，这座桥被关闭了，但是我们还是准时到达了。",
    "ja": "洪水のために橋は閉鎖されましたが、私たちは時間どおりに到着しました。",
    "ga": "Dúnadh an droichead mar gheall ar an tuile, ach bhaineamar an áit amach in am mar sin féin. ",
    "is": "Brúin var lokuð vegna flóðsins, en við komum samt á réttum tíma og vorum mjög ánægð. ",
    "sw": "Daraja lilifungwa kwa sababu ya mafuriko, lakini bado tulifika kwa wakati na tulifurahi. ",
    "mn": "Үерийн улмаас гүүр хаагдсан боловч бид цагтаа хүрч ирсэн бөгөөд маш их баярласан. ",
    "yi": "די בריק איז געווען פֿאַרמאַכט, און מיר זענען ניט אָנגעקומען מיט דער באַן. ",
    "ak": "Wɔkaa sɛ nsuo no ayiri, nanso wɔn nyinaa duruu hɔ ntɛm. ",
}
HAWAIIAN = "Ua pani ʻia ke alahaka ma muli o ka wai hālana, akā ua hōʻea nō mākou i ka manawa kūpono. "


def detect_codes(texts):
    return language.detect_languages(pa.array(texts, pa.string())).to_pylist()


@pytest.mark.parametrize("repetitions", [2, 500])
def test_language_is_detected_in_short_and_long_texts(repetitions):
    assert detect_codes([text * repetitions for text in SENTENCES.values()]) == list(SENTENCES)
    assert set(SENTENCES) <= get_detectable_languages()


def test_text_without_letters_is_undetermined():
    assert detect_codes(["", None, "12 345 ..."]) == ["und"] * 3


def test_text_in_an_unsupported_language_is_undetermined():
    detected = language.detect_languages_with_scores(pa.array([HAWAIIAN * 5, SENTENCES["de"] * 5]))
    assert detected.codes.to_pylist() == ["und", "de"]
    assert detected.scores[0].as_py() < language.MIN_LANGUAGE_SCORE < 0.9 < detected.scores[1].as_py() <= 1


def test_uppercase_text_is_detected():
    assert detect_codes([SENTENCES["de"].upper()]) == ["de"]


def test_an_input_language_keeps_its_score_and_a_missing_one_is_detected():
    documents = schema.build_batch(
        schema.DOCUMENTS,
        3,
        text=SENTENCES["en"],
        language=["deu", "fr", None],
        language_score=[0.7, None, 0.2],
    )
    filled = language.fill_languages(documents)
    assert filled["language"].to_pylist() == ["de", "fr", "en"]
    assert filled["language_score"].to_pylist() == [0.7, None, 1]


def test_the_listed_languages_are_those_of_the_model_and_the_function_words():
    assert get_detectable_languages() == {*language_model._load_model().codes, *language._FUNCTION_WORDS}


def test_the_kernel_matches_py3langid():
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    model = language_model._load_model()
    texts = [*SENTENCES.values(), SENTENCES["fr"] * 20]
    log_likelihoods, _, _ = language_model._sum_weights(*get_string_buffers(pa.array(texts)), *model[:5])
    for text, scores in zip(texts, log_likelihoods + model.intercepts, strict=True):
        label, expected_score = next(item for item in identifier.rank(text) if item[0] != "zxx")
        assert model.codes[scores.argmax()] == normalize_language_code(label)
        assert scores.max() == pytest.approx(expected_score, rel=1e-4)


def test_english_abstract_does_not_make_a_german_paper_english():
    assert detect_codes([SENTENCES["en"] * 8 + SENTENCES["de"] * 100]) != ["en"]


def test_other_language_requires_certainty():
    assert is_certainly_other_language(SENTENCES["ru"] * 20, ["en"])
    assert not is_certainly_other_language(SENTENCES["ru"] * 20, ["en", "ru"])
    assert not is_certainly_other_language(SENTENCES["ru"] * 20, [])
    assert not is_certainly_other_language(SENTENCES["ru"] * 5 + SENTENCES["en"], ["en"])
    assert not is_certainly_other_language("", ["en"])
    assert not is_certainly_other_language("חדשות ספורט תרבות כלכלה דעות " * 30 + SENTENCES["yi"], ["yi"])


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["eng", "EN", "en-US", "eng_Latn"], "en"),
        (["cmn"], "zh"),
        (["nb"], "no"),
        (["iw"], "he"),
        (["und", "", None, "zxx", "not a code"], None),
    ],
)
def test_language_codes_are_normalized(codes, expected):
    assert {normalize_language_code(code) for code in codes} == {expected}


@given(st.text("aé字😀 ", max_size=30), st.integers(0, 400))
def test_windows_match_the_reference_implementation(fragment, repetitions):
    text = fragment * repetitions
    data = text.encode()
    windows = [data[index * len(data) // 4 :][:500].decode(errors="ignore") + "\n" for index in range(4)]
    expected = text if len(data) <= 2004 else "".join(windows)
    assert language._sample_windows(*get_string_buffers(pa.array([text] * 2))).to_pylist() == [expected] * 2


@given(st.lists(st.sampled_from(["The", "and", "because", "der", "of", "it's", "-"])).map(" ".join))
def test_function_word_counts_match_the_reference_implementation(text):
    word_hashes = hash_words(pa.array([text]))
    words = reference_words.split_words(text)
    function_words = set(language._FUNCTION_WORDS["en"].split())
    matches = [word for word in words if word in function_words]
    midpoint = len(words) // 2
    is_in_both_halves = function_words & set(words[:midpoint]) and function_words & set(words[midpoint:])

    fractions, distinct_counts = language._measure_function_words(word_hashes, "en")

    assert fractions[0] == len(matches) / max(len(words), 1)
    assert distinct_counts[0] == (len(set(matches)) if is_in_both_halves else 0)


def test_english_wikipedia_is_detected_as_english(data):
    texts = [row["text"] for row in records.read_records(str(data / "reference/wikipedia.jsonl.gz"))]
    assert detect_codes(texts).count("en") > 0.98 * len(texts)


def test_at_least_115_languages_of_the_declaration_of_human_rights_are_identified(data):
    rows = list(records.read_records(str(data / "languages/udhr.jsonl.gz")))
    expected_codes = [normalize_language_code(row["label"]) for row in rows]
    pairs = list(zip(detect_codes([row["text"] for row in rows]), expected_codes, strict=True))
    assert len({code for code, expected in pairs if code == expected}) >= 115
    assert sum(code not in ("und", expected) for code, expected in pairs) < len(rows) / 4
