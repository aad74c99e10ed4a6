"""From text to entities and relations, with a trained model."""
