"""Paragraph deduplication by brute force, for texts that have no code and no tables."""


def find_removals(documents, min_length, scope):
    """Return `(id, start, end, duplicate_of)` for each paragraph to remove, in input order."""

    def is_curated(document):
        return document["source"] != "crawl"

    def compute_rank(document):
        quality = document["quality"]
        return not is_curated(document), quality is None, -(quality or 0), document["id"]

    removals = []
    for document in documents:
        start = 0
        for line in document["text"].split("\n"):
            candidates = [
                other
                for other in documents
                if scope == "all" or is_curated(other) or other["snapshot"] == document["snapshot"]
                if line.rstrip() in [other_line.rstrip() for other_line in other["text"].split("\n")]
            ]
            representative = min(candidates, key=compute_rank)
            if len(line.rstrip()) >= min_length and representative is not document:
                removals.append((document["id"], start, start + len(line), representative["id"]))
            start += len(line) + 1
    return removals


def list_remaining_lines(text, spans):
    """Return the non-blank lines of `text` that are outside `spans`."""
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + text[end:]
    return [line for line in text.split("\n") if line.strip()]
