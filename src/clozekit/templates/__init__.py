"""Templates and verbalizers: text in, token ids out."""
