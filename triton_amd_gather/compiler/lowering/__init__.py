"""One file for each way of moving a tile. Each turns a planned copy into the code that one thread runs."""
