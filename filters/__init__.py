"""Per-document decisions: language, block lists, heuristic rules, user steps, quality and PII masking."""
