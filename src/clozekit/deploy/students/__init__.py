"""The small models that `distill` fits to a teacher."""
