"""The base of everything that a YAML file configures."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0)]

#: Marks a setting, as in `Annotated[bool, LATER] = False`, that was added after a release. While
#: it has its default it is in no key and no grouping, so stored results stay valid.
LATER = object()
EVERY_PROBLEM = ("node", "link", "graph")


class Settings(BaseModel):
    """An immutable, keyword-only value whose fields are its typed schema."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: Raise it when the same settings start to give another output; stored results then lapse.
    version: ClassVar[int] = 1
    #: A method's time grows roughly as the number of nodes to this power.
    growth: ClassVar[float] = 1
    #: The problems on which a method has a meaning. On any other its cells are skipped.
    problems: ClassVar[tuple[str, ...]] = ("node",)

    @model_serializer(mode="wrap")
    def _without_later_defaults(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        return {
            name: value
            for name, value in dump(self).items()
            if not (
                name in fields
                and LATER in fields[name].metadata
                and getattr(self, name) == fields[name].default
            )
        }

    def effective(self) -> dict[str, Any]:
        """The settings that can change the output."""
        return self.model_dump(mode="json")

    def identity(self) -> dict[str, Any]:
        """What a stored result of this method depends on."""
        path = f"{type(self).__module__}.{type(self).__qualname__}"
        return {"class": path, "version": self.version, **self.effective()}
