"""Task models, the knowledge encoder, confidence and hardware."""
