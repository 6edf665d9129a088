"""The base of everything that a YAML file configures."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from lfr.aliases import released_path

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0)]


class Settings(BaseModel):
    """An immutable, keyword-only value whose fields are its typed schema."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: Raise it when the same settings start to give another output; stored results then lapse.
    version: ClassVar[int] = 1

    def effective(self) -> dict[str, Any]:
        """The settings that can change the output."""
        return self.model_dump(mode="json")

    def identity(self) -> dict[str, Any]:
        """What a stored result of this method depends on."""
        return {"class": released_path(type(self)), "version": self.version, **self.effective()}
