"""Networks, and how their outputs become logits or boxes."""
