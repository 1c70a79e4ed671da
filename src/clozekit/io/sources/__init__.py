"""From an id, a file or a folder to labelled examples."""
