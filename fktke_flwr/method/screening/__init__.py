"""Judge peers by each other's claims. Nothing here imports torch, since the server screens too."""
