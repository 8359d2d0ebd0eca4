"""`crawlmill mix`: plan, index the documents, order them, pack them, and write the manifest."""
