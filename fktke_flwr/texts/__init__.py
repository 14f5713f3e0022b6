"""From a cell to tokens: sentences, boilerplate, windows and languages. It needs no torch."""
