"""From the store to what people read. No torch."""
