"""Users' text as Markdown and as LaTeX. It stays text in both, and names no home folder."""

import re
import unicodedata
from functools import cache

from pylatexenc.latexencode import get_builtin_uni2latex_dict

#: Where the library's code does not do: `\\` would take a bracket or a star as its argument, the
#: tables' own signs are set as mathematics, and one of its codes names no command.
_OWN_CODES = {
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "|": "$|$",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "≈": r"$\approx$",
    "–": "--",
    "ŉ": "'n",
}
#: The library gives these without the mathematics that they need.
_NEEDS_MATH = re.compile(r"\\(flat|natural|sharp|varepsilon|Upsilon|acute)\b")
#: The commands that LaTeX's default font encoding lacks.
_NEEDS_T1 = re.compile(r"\\(k|dh|th|dj|ng|guil\w+|quote\w+base)\b", re.IGNORECASE)
#: These are defined even without their package, but only to raise an error.
_NEEDS_LATEXSYM = re.compile(r"\\(mho|Join|Box|Diamond|leadsto|sqsu[bp]set|(un)?[lr]hd)\b")


@cache
def without_folders(text: str) -> str:
    """The text with, of each absolute path, only the file and the folder that it is in."""
    return re.sub(r"(?<![^\s='\"])/(?! )(?:[^/=]+/)*([^/=]+/)", r"…/\1", text)


def one_line(text: str) -> str:
    return " ".join(without_folders(text).split())


@cache
def as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&$~])", r"\\\1", one_line(text))


@cache
def _latex_character(character: str) -> str:
    """A character that pdflatex cannot set with the loaded packages shows as its code point."""
    if character in _OWN_CODES:
        return _OWN_CODES[character]
    code = get_builtin_uni2latex_dict().get(ord(character))
    code_point = f"U+{ord(character):04X}"
    if code is None or _NEEDS_LATEXSYM.search(code):
        return character if " " <= character <= "~" else code_point
    if character in "#$%&_{}":
        return code
    if _NEEDS_MATH.match(code):
        return f"${code}$"
    if _NEEDS_T1.search(code):
        return rf"{{\fontencoding{{T1}}\selectfont{code}}}"
    if character > "ž" and not "Α" <= character <= "ω":  # it may need a package, such as amssymb
        for command in re.findall(r"\\(?!ensuremath)[a-zA-Z]+", code):
            code = rf"\ifdefined{command}{{{code}}}\else {code_point}\fi"
    return f"{{{code}}}"


@cache
def as_latex(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"(?<![\w=-])-(?=\d)", "$-$", escaped)
