"""Text in and out: schemas, storage, readers, extraction, words, tokens, shards and exports."""
