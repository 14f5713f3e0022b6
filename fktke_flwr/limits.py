"""The largest inputs that are accepted. docs/data.md states them."""

TEXT_CHARACTERS = 2_000_000
DESCRIPTION_CHARACTERS = 20_000
LABEL_CHARACTERS = 200
CLASSES = 1_000
TABLE_ROWS = 200_000
IMAGE_PIXELS = 25_000_000
IMAGE_TABLE_BYTES = 2_000_000_000

# A memory holds an embedding of each of these, and compares every new text with them all.
PUBLIC_TEXTS = 50_000
OWN_EXAMPLES_IN_MEMORY = 5_000

PROBE_CENTRES = 3

REQUEST_TEXTS = 1_000
REQUEST_BYTES = 2_000_000
