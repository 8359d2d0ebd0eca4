from corpus.errors import CrawlmillError


def test_a_message_has_no_terminal_control_codes():
    error = CrawlmillError("The field \x1b[31mred\x9b0m\r is missing.\nRename it.")
    assert str(error) == "The field \\x1b[31mred\\x9b0m\\r is missing.\nRename it."
