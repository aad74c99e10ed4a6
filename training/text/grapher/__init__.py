"""Joint entity and relation extraction, after GraphER (Zaratiana, Tomeh, El Khbir, Holat and Charnois, 2024)."""
