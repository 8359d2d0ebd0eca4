"""Conversion of chat messages to the fields `context`, `question` and `answer`."""

from typing import Any

from contamination.benchmarks.fields import Record, to_text

_MESSAGE_KEYS = (("role", "content"), ("from", "value"))  # OpenAI's schema and ShareGPT's
_USER_ROLES = ("user", "human")
_ASSISTANT_ROLES = ("assistant", "gpt", "model", "bot")


def split_conversations(record: Record) -> Record:
    """Return `record` with each list of messages replaced by its context, question and answer."""
    return {key: _split_conversation(value) for key, value in record.items()}


def _split_conversation(value: Any) -> Any:
    """The question is the last user turn. System turns are prompt words, and are omitted."""
    if isinstance(value, dict):
        return split_conversations(value)
    messages = [_parse_message(item) for item in value] if isinstance(value, list) else []
    turns = [message for message in messages if message and message[0] in _USER_ROLES + _ASSISTANT_ROLES]
    if not turns or None in messages:
        return value
    texts = [text for _, text in turns]
    user_indices = [index for index, (role, _) in enumerate(turns) if role in _USER_ROLES]
    if not user_indices:
        return {"answer": texts}
    index = user_indices[-1]
    return {"context": texts[:index], "question": texts[index], "answer": texts[index + 1 :]}


def _parse_message(item: Any) -> tuple[str, str] | None:
    """Return the role and the text of `item`, or None if it is not a message."""
    for role_key, content_key in _MESSAGE_KEYS if isinstance(item, dict) else ():
        if isinstance(item.get(role_key), str):
            content = item.get(content_key)
            if isinstance(content, list):  # content parts, which include images
                content = [part.get("text") if isinstance(part, dict) else part for part in content]
            return item[role_key].casefold(), to_text(content)
    return None
