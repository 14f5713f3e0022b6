"""The one error that users see."""


class FktkeError(Exception):
    """A failure that the user can mend. The message names the cause and stands alone."""
