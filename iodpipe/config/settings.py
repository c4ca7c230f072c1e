"""The base of every group of settings, and the wording of their errors."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from iodpipe.messages.errors import UserError, suggestion

Fraction = Annotated[float, Field(ge=0, le=1)]
FolderName = Annotated[str, Field(pattern=r"^[^\W_][\w.+-]*$", max_length=100)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    removed: ClassVar[dict[str, str]] = {}
    """Keys of earlier releases, and why each is gone."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key, value in given.items():
                if key in cls.removed:
                    raise ValueError(f"`{key}` is gone: {cls.removed[key]}. Remove the key.")
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {suggestion(str(key), cls.model_fields)}")
                if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                    # pydantic would take `epochs: yes` for 1, and `max_grad_norm: off` for 0.
                    raise ValueError(
                        f"`{key}` is not a switch, but is {str(value).lower()}. For none, write null."
                    )
        return given

    def dump(self, *only: str) -> dict[str, Any]:
        """As a stage's argument. Defaults are spelled out, so that a digest follows them too."""
        return self.model_dump(mode="json", include=set(only) or None)

    @classmethod
    def parse(cls, given: Any, origin: str, context: dict[str, Any] | None = None) -> Self:
        """Validate, and say in a fault where it came from."""
        try:
            return cls.model_validate(given, context=context)
        except ValidationError as error:
            faults = dict.fromkeys(_describe(fault) for fault in error.errors())
            raise UserError("\n".join(f"{origin}: {fault}" for fault in faults)) from None


def _describe(fault: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in fault["loc"])
    match fault["type"]:
        case "missing":
            return f"`{key}` is required."
        case "value_error":
            problem = str(fault["ctx"]["error"])
        case "string_pattern_mismatch":
            problem = (
                f"{fault['input']!r} names a folder: use letters and digits, and after the first also _ . + -"
            )
        case "model_type":
            problem = f"{fault['input']!r} must be a mapping, such as {{key: value}}."
        case _:
            problem = f"{fault['msg']}, not {fault['input']!r}."
    return f"{key}: {problem}" if key else problem
