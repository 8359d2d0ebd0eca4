import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filters import pii
from filters.pii import EMAIL_PLACEHOLDER, IP_ADDRESS_PLACEHOLDER, mask_pii
from filters.settings import MaskSettings

ADDRESSES = ["a@b.org", "a%40b.org", "a%2540b.org", "93.184.216.34", "45.6.7.8", "2a00:1::1", "2a00::1"]
FRAGMENTS = [*ADDRESSES, "@", ".", "1", "é", " ", "\n", "ip "]


def mask_text(text, **settings):
    masked_texts, _ = mask_pii(pa.array([text]), MaskSettings(**settings))
    return masked_texts[0].as_py()


@pytest.mark.parametrize(
    "address", ["a@b.org", "first.o'last+tag@mail.example.co.uk", "jörg@bücher.example", "A_1@EXAMPLE.COM"]
)
@pytest.mark.parametrize("template", ["{}", "Write to {}.", "<mailto:{}>", "请联系{}谢谢", "x\n'{}'\r\ny"])
def test_email_address_is_masked_and_its_context_is_unchanged(address, template):
    assert mask_text(template.format(address)) == template.format(EMAIL_PLACEHOLDER)


def test_masking_preserves_json_escapes():
    template = "Contact:\n{0}\t{0} “{0} \\{0}\n{1}"
    masked_json = mask_text(json.dumps(template.format("nancy@mail.org", "93.184.216.34")))
    assert json.loads(masked_json) == template.format(EMAIL_PLACEHOLDER, IP_ADDRESS_PLACEHOLDER)


@pytest.mark.parametrize("address", ["93.184.216.34", "8.8.8.8", "151.101.1.69", "2606:4700:4700::1111"])
@pytest.mark.parametrize("template", ["{}", "It came from {}.", "é ({}), then", "[{}]:443"])
def test_public_ip_address_is_masked(address, template):
    assert mask_text(template.format(address)) == template.format(IP_ADDRESS_PLACEHOLDER)


@pytest.mark.parametrize(
    "text",
    [
        "10.0.0.1 192.168.1.1 172.16.5.4 127.0.0.1 169.254.1.1 255.255.255.0 0.0.0.0 224.0.0.1",
        "fe80::1 ::1 2001:db8::1",
        "version 93.184.216.34, v1.2.3.4, Chrome/120.0.0.0, numpy==1.26.4.1, section 4.2.1.3",
        "we ship 2.6.18.5 with kernel 2.6.32.5",
        "1.3.6.1.4.1.311 999.1.1.1 2020:10:10 at 12:30:45",
        "@handle, logo@2x.png, react@18.2.0, git@example.com:a/b.git, 3 @ 4.50, me@localhost",
    ],
)
def test_private_addresses_versions_and_similar_strings_are_unchanged(text):
    assert mask_text(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "attention = query@key.permute(0, 2, 1)",
        "out = hidden@self.net(x) + x@self.data",
        "y = x@w.mm(v) + a@b.mT",
        "f(x@self.net, keys@self.weight, values@torch.mm(a, b))",
        "return weights@inputs.to(device)",
        "y = X@pca.components_.T + inputs@scaler.fit_transform(X)",
        "y = x@weight.compute() + x@mask.gt(0) + A@xs.at[0]",
        "if ready: return inputs@mask.lt(0)",
        "print(x@weights.to(device))",
        "z = h@decoder.bias + u@layer.weight.data",
        "systemctl restart wg-quick@wg0.service backup@home.timer user@1000.target",
        "npm install widget@2.0.0-beta.dev; LANG=sr_RS@latin.UTF-8",
        "Message-ID: <20240102030405.1234.99@mail.example.org>",
        "samples[3000::2], grid[:, 2048::4], f(x)[2400::]",
        '<FileVersion>45.120.33.70</FileVersion> __version__ = "52.60.11.12" "version": "52.60.11.12"',
        "### [2.77.14.0] - 2023-01-05",
        "opencv-python==4.10.0.84 nvidia-cusolver-cu12==11.4.5.107 types-setuptools>=68.2.0.1",
        "Bumped the parser from 5.61.12.1 to 5.62.0.3",
        "A connection timeout is new in 3.2.0.7; get tool-45.60.11.12.tar.gz",
    ],
)
def test_code_and_release_notes_are_unchanged(text):
    assert mask_text(text) == text


@pytest.mark.parametrize(
    ("template", "address"),
    [
        ("https://a.example/?to={}&x=1", "jane.doe%40example.org"),
        ("https://a.example/?next={}&x=1", "jane.doe%2540example.org"),
        ("  email = {}", "jo@firma.de"),
        ('owner = "{}"', "jo@firma.de"),
        ("{}(Hans)", "hans@firma.de"),
        ("{}[1]", "jo@web.de"),
        ("{}[1]", "jo@who.int"),
        ("{}[1]", "ab@s.kyushu-u.ac.jp"),
        ("{}(Jo)", "j@gmx.at"),
        ("_Write to {}_", "hr@db.de"),
        ("  contact = {}", "jo@firma.de"),
        ("Please return it to {}[2]", "hans@firma.de"),
        ("{}", "hans@firma.deTelefon"),
        ("{}", "hans@firma.de.Bitte"),
        ("{}", "jane@gmail.con"),
        ("{} US", "info@museum.orgCONTACT"),
        ("{}", "info@museum.caOpeningHours"),
        ("{}://museum.jp", "info@museum.jphttps"),
        ("{}", "jane@shop.comor"),
        ("{}", "jane@office.local"),
        ("{}", "editor@self.com"),
        ("Write to {} today", "anna.meier@tf.uni-freiburg.de"),
        ("{}", "jo@cls.ru.nl"),
        ("{}", "info@np.gov.lk"),
        ("{}", "anna@self.net"),
        ("{}", "13800138000@163.com"),
        ("{}", "ivan@пример.рф"),
        ("{}", "ana@studio.photography"),
    ],
)
def test_an_email_address_that_resembles_code_is_masked(template, address):
    assert mask_text(template.format(address)) == template.format(EMAIL_PLACEHOLDER)


@pytest.mark.parametrize(
    ("template", "address"),
    [
        ("Updated the firewall to block {}", "45.33.32.156"),
        ("Connection from {}", "5.61.2.1"),
        ("Connected to {}", "2.1.0.4"),
        ("ip.addr == {}", "45.33.32.156"),
        ("if ($remote_addr == {})", "23.45.67.89"),
        ("ip_list = ['{}']", "23.4.6.89"),
        ("if client == {}:", "93.184.216.34"),
        ("https://a.example/?next=http%3A%2F%2F{}%2Fx", "45.33.32.156"),
        ("https://a.example/?next=http%253A%252F%252F{}%252Fx", "45.33.32.156"),
        ("sent%20from%20{}", "93.184.216.34"),
        ("http://[{}]/", "2600::1"),
        ("sshd[{}]", "2a00:1450::8a"),
    ],
)
def test_an_ip_address_that_resembles_code_is_masked(template, address):
    assert mask_text(template.format(address)) == template.format(IP_ADDRESS_PLACEHOLDER)


def test_each_address_type_is_counted_and_can_be_disabled():
    text = "a@b.org, c@d.org and 93.184.216.34"
    texts, counts = mask_pii(pa.array(["sliced@off.org", None, text, "", text])[1:], MaskSettings())
    assert texts.is_null().to_pylist() == [True, False, False, False]
    assert counts == {"emails": 4, "ip_addresses": 2}
    assert mask_text(text, emails=False) == f"a@b.org, c@d.org and {IP_ADDRESS_PLACEHOLDER}"
    expected = f"{EMAIL_PLACEHOLDER}, {EMAIL_PLACEHOLDER} and 93.184.216.34"
    assert mask_text(text, ip_addresses=False) == expected


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join), max_size=5))
def test_kernel_skips_no_line_that_the_patterns_would_change(texts):
    settings = MaskSettings()
    expected_counts = {"emails": 0, "ip_addresses": 0}
    expected_texts = [
        "".join(pii._mask_line(line, settings, expected_counts) for line in text.splitlines(keepends=True))
        for text in texts
    ]
    masked_texts, counts = mask_pii(pa.array(texts, pa.string()), settings)
    assert masked_texts.to_pylist() == expected_texts
    assert counts == expected_counts


@pytest.mark.parametrize(
    ("address", "placeholder"), [("a@b.org", EMAIL_PLACEHOLDER), ("93.184.216.34", IP_ADDRESS_PLACEHOLDER)]
)
def test_an_address_across_the_kernels_blocks_is_masked(address, placeholder):
    for offset in range(pii._BLOCK_BYTES - len(address), pii._BLOCK_BYTES + 2):
        assert mask_text(" " * offset + address) == " " * offset + placeholder


@pytest.mark.parametrize("fragment", ["a", "a@", "1.", "a.", "2a00:"])
def test_address_after_a_long_run_of_partial_matches_is_masked(fragment):
    assert mask_text(fragment * 100_000 + " x@y.org").endswith(f" {EMAIL_PLACEHOLDER}")
