"""From the user's sentence pairs to memory-mapped buckets of token ids."""
