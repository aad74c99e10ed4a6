"""Price files as people have them, read into clean bars. Only `settings` is light to import."""
