"""What everything else uses: errors, digests, file systems and hardware. Imports nothing of ours."""
