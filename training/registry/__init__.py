"""The versions of each name: their log, and the gate that picks the champion."""
