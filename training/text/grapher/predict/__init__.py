"""From words, or raw text, to entities and relations. Nothing here is handed a label."""
