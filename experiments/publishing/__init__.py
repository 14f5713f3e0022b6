"""The parts of the README and the docs that are generated: `make docs`."""
