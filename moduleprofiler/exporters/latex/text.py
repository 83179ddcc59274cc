"""Any text as ASCII LaTeX that pdflatex prints with no package."""

import functools
import re
import unicodedata

from ..printing.fonts import Font, normal

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau upsilon "
    "varphi chi psi omega"
)
_MATH = {"×": "times", "→": "rightarrow", "←": "leftarrow", "↑": "uparrow", "↓": "downarrow", "≈": "approx"}
_MATH |= {"≤": "leq", "≥": "geq", "±": "pm", "·": "cdot", "µ": "mu", "∞": "infty", "≠": "neq"}
_MATH |= {chr(0x3B1 + offset): name for offset, name in enumerate(_GREEK.split()) if name != "-"}
_MATH |= dict(
    zip("ΓΔΘΛΞΠΣΦΨΩ", ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"), strict=True)
)

_COMMANDS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"$\\{name}$" for character, name in _MATH.items()},
    **{character: f"$^{digit}$" for character, digit in zip("¹²³⁴", "1234", strict=True)},
    # In braces, so that the command before a row does not take them for its own.
    **{character: f"{{{character}}}" for character in "[]*"},
    **dict(zip("ßøØłŁæÆ", (rf"\{name}{{}}" for name in ("ss", "o", "O", "l", "L", "ae", "AE")), strict=True)),
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "–": "--",
    "—": "---",
    "−": "$-$",
    "…": r"\dots{}",
    "†": r"$^\dagger$",
    "°": r"$^\circ$",
    "\u00a0": "~",
    "‘": "{`}",
    "’": "'",
    "“": "{``}",
    "”": "{''}",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)

# XeTeX and LuaTeX print a character that the font has, or that a package such as xeCJK or luatexja finds a font for.
ANY_CHARACTER = (
    r'\providecommand{\mpchar}[1]{\ifnum0\ifdefined\Umathcode\iffontchar\font\string"#1 1\fi'
    r'\ifdefined\CJKfamily1\fi\ifdefined\ltjsetparameter1\fi\fi>0 \char\string"#1\relax\else{[}U+#1{]}\fi}'
)


def _accented(character: str) -> str | None:
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return None


def _is_standard(character: str) -> bool:
    return character.isascii() or character in _COMMANDS or _accented(character) is not None


def spelt(text: str) -> str:
    """As pdflatex prints it: a character that the standard fonts lack, such as a Chinese one, as its code point."""
    return text if text.isascii() else "".join(c if _is_standard(c) else f"[U+{ord(c):04X}]" for c in text)


def _command(character: str) -> str:
    if character.isascii() or character in _COMMANDS:
        return _COMMANDS.get(character, character)
    return _accented(character) or rf"\mpchar{{{ord(character):04X}}}"


@functools.lru_cache(maxsize=4096)
def escape(text: str) -> str:
    # Braces keep a pair of dashes or quotes from becoming a ligature.
    pieces = re.split(r"(?<=[-–—])(?=[-–—])|(?<=['’])(?=['’])", normal(text))
    return "{}".join("".join(map(_command, piece)) for piece in pieces)


def escape_paragraph(text: str) -> str:
    """With places to break a long name, so that it cannot run into the margin."""
    font = Font(8, 9.5, spelling=spelt)
    words = (r"\allowbreak{}".join(map(escape, font.wrapped(word, 110))) for word in normal(text).split())
    return re.sub(r"(?<=\d) (?=(?:[KMGTPE](?:iB)?|B|ms|s|\$\\mu\$s)\b)", "~", " ".join(words))


def needs_unicode_engine(source: str) -> bool:
    return r"\mpchar{" in source
