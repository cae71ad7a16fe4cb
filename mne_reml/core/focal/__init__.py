"""The focal prior: candidate patches, and a Markov chain over them."""
