"""What the commands and the pytest plugin are made of."""
