"""The one error that users see."""


class FktkeError(Exception):
    """A failure that the user can mend. The message names the cause and stands alone."""


class RefusalError(FktkeError):
    """A client will not take part in a run. The cause quotes no private data, so it may travel."""
