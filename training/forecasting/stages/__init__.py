"""What each stage of the pipeline computes."""
