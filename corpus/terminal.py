"""Makes crawled text and benchmark text safe to print."""


def escape_control_characters(text: str) -> str:
    """Return `text` with unprintable characters as escape sequences, so a terminal cannot interpret them."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
