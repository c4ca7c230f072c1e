"""Libraries that only some detectors need."""

from importlib.util import find_spec

from iodpipe.messages.errors import UserError


def require_extra(name: str) -> None:
    """Each extra has its library's name."""
    if not find_spec(name):
        raise UserError(
            f"This model needs the extra `{name}`. In iodpipe's folder, run: pip install '.[{name}]'"
        )
