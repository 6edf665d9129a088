"""The base of everything that a YAML file configures."""

import functools
import inspect
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from lfr.core.caveats import Caveat

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0)]

EVERY_PROBLEM = ("node", "link", "graph")


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_built_in(path: str) -> bool:
    return path.startswith("lfr.")


def stable_name(path: str) -> str:
    """What stored files call a class. A built-in one keeps its name wherever it moves."""
    return path.rpartition(".")[2] if is_built_in(path) else path


@functools.cache
def built_in_defaults(kind: type[BaseModel]) -> dict[str, Any]:
    """Those of the settings that no plug-in declares."""
    plug_ins = [base for base in kind.__mro__ if not is_built_in(path_of(base))]
    own = {name for base in plug_ins for name in inspect.get_annotations(base)}
    return {name: field.default for name, field in kind.model_fields.items() if name not in own}


class Settings(BaseModel):
    """An immutable, keyword-only value whose fields are its typed schema."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: Its revision. Raise it when a result is corrected or a default changes; stored ones lapse.
    version: ClassVar[int] = 1
    #: The problems on which a method has a meaning. On any other its cells are skipped.
    problems: ClassVar[tuple[str, ...]] = ("node",)

    def effective(self) -> dict[str, Any]:
        """The settings that can change the output."""
        return self.model_dump(mode="json")

    def approximations(self) -> list[Caveat]:
        """Where these settings trade exactness for time. Their results are marked with each."""
        return []

    def defaulted(self) -> dict[str, Any]:
        """The effective settings that are at a built-in default."""
        defaults = built_in_defaults(type(self))
        return {
            name: value
            for name, value in self.effective().items()
            if name in defaults and getattr(self, name) == defaults[name]
        }

    def identity(self) -> dict[str, Any]:
        """The settings in its keys. Defaults are left out, so that a new setting changes no key."""
        defaulted = self.defaulted()
        return {name: value for name, value in self.effective().items() if name not in defaulted}
