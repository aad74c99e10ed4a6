"""From users' files to windows of tokens: documents, the cached corpus, token shards and the mix."""
