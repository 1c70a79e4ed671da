"""Users' files and the named data sets, read and written as tables of cells. Needs no torch."""
