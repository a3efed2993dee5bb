"""The errors that skysift raises on purpose. Each message names the cause and, where there is one, the remedy."""


class SkysiftError(Exception):
    """The root of every error that a user can act on."""


class InputError(SkysiftError, ValueError):
    """A file, an option or an argument that cannot be used."""


class PhotoError(InputError):
    """One photo cannot be used; a scan skips it. The message is the reason alone, without the file's name."""


class UnreadableError(PhotoError):
    """The card or disk would not give a photo, which may itself be sound."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(f"cannot be read ({cause.strerror})")


class SearchError(SkysiftError):
    """A stored search cannot be opened or changed."""


class DamageError(SearchError):
    """Part of a stored search is not what was written."""

    def __init__(self, where: object = "search.sqlite", cause: object = None) -> None:
        super().__init__(
            f"{where} is damaged{f' ({cause})' if cause else ''}. "
            "`skysift salvage SEARCH -o NEW` copies all that is whole into a new search."
        )


class WriteError(SkysiftError):
    """A file could not be written. Whatever was there before is unchanged."""


class ClusterError(SkysiftError):
    """The other machines of a scan cannot be reached or used."""


class MissingExtra(SkysiftError):
    """Something needs libraries that are installed only on request."""

    def __init__(self, what: str, extra: str) -> None:
        super().__init__(
            f'{what} needs the extra "{extra}". Install skysift again as you did before, with [{extra}] after '
            f'its path: from its source folder, that is pip install ".[{extra}]"'
        )
