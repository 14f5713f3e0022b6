"""The server's side of each method. These modules import flwr and numpy only."""
