"""One file or folder for each engine. An engine turns a planned copy into the code that one thread runs."""
