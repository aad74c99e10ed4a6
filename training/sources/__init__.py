"""What a run starts from (data files and starting models), resolved to content digests."""
