import pytest
import turbohtml

from filters.opt_out import get_opt_out_reason


@pytest.mark.parametrize(
    ("headers", "html", "reason"),
    [
        ({"x-robots-tag": "noindex, NoAI"}, None, "noai"),
        ({"x-robots-tag": "CCBot: noai"}, None, "noai"),
        ({"tdm-reservation": " 1"}, None, "tdm_reservation"),
        ({}, '<META NAME="Robots" CONTENT="index,noai,noimageai">', "noai"),
        ({}, "<p>Text</p><meta content=noai name=robots>", "noai"),
        ({}, '<meta http-equiv="X-Robots-Tag" content="noai">', "noai"),
        ({"tdm-reservation": "0"}, '<meta name="tdm-reservation" content="1">', "tdm_reservation"),
        ({"content-signal": "search=yes, AI-Train=no, ai-input=yes"}, None, "content_signal"),
        ({}, '<meta http-equiv="Content-Signal" content="ai-train=no">', "content_signal"),
        ({"content-usage": "search=y,train-ai=n;until=2030"}, None, "content_usage"),
        (
            {"content-signal": "ai-train=yes, ai-input=no", "content-usage": "train-ai=y, search=n"},
            None,
            None,
        ),
        ({"x-robots-tag": "noimageai, noindex", "tdm-reservation": "0"}, None, None),
        ({}, '<meta name="keywords" content="noai"><meta name="robots"><meta charset="utf-8">', None),
        ({}, '<!-- <meta name="robots" content="noai"> -->', None),
        ({}, '<code>&lt;meta name="robots" content="noai"&gt;</code>', None),
    ],
)
def test_only_a_valid_directive_opts_a_page_out(headers, html, reason):
    assert get_opt_out_reason(headers, html and turbohtml.parse(html)) == reason
