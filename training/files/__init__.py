"""Reading users' files however they were packed and encoded, and writing text that stays text."""
