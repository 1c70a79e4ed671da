"""Views: ways of turning a text into a vector, for a head to learn from."""
