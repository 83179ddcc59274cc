"""Any text as ASCII LaTeX that pdflatex prints with no package, and how wide it will be."""

import re
import unicodedata

from ...document.text import printable

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau upsilon "
    "varphi chi psi omega"
)
_MATH = {"×": "times", "→": "rightarrow", "←": "leftarrow", "↑": "uparrow", "↓": "downarrow", "≈": "approx"}
_MATH |= {"≤": "leq", "≥": "geq", "±": "pm", "·": "cdot", "µ": "mu", "∞": "infty", "≠": "neq", "†": "dagger"}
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

# In points, for Computer Modern at \footnotesize in a 10pt article. Times and most other text fonts are narrower.
_WIDTH_CLASSES = {
    2.37: "!',.:;[]il·",
    2.61: "fj|",
    2.84: "- ",
    3.07: "I_",
    3.36: "()rts",
    3.78: "cez",
    4.26: '"`$*/0123456789\\^ago{}~?–↑↓²³⁴',
    4.49: "Jkqvxy",
    4.73: "Sbdhnpu",
    5.55: "ZLFµ",
    6.03: "EPB",
    6.38: "CTwRAHNUVXY",
    6.68: "DK&+=@OQG<>×≈",
    7.09: "#%mΔ",
    7.79: "M",
    8.74: "W→—",
    11.4: "…",
}
_WIDTHS = {character: width for width, characters in _WIDTH_CLASSES.items() for character in characters}
_OTHER_WIDTH = 8.74
BOLD_WIDTH = 1.16


def _accented(character: str) -> str | None:
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return None


def typesettable(text: str) -> str:
    """A character that the standard fonts lack, such as a Chinese one, is spelt as its code point."""
    text = unicodedata.normalize("NFC", printable(text))
    if text.isascii():
        return text
    return "".join(c if c.isascii() or c in _COMMANDS or _accented(c) else f"[U+{ord(c):04X}]" for c in text)


def escape(text: str) -> str:
    # Braces keep a pair of dashes or quotes from becoming a ligature.
    pieces = re.split(r"(?<=[-–—])(?=[-–—])|(?<=['’])(?=['’])", typesettable(text))
    return "{}".join(
        "".join(_COMMANDS.get(c) or (c if c.isascii() else _accented(c) or "") for c in piece) for piece in pieces
    )


def escape_paragraph(text: str) -> str:
    """With places to break a long name, so that it cannot run into the margin."""
    words = (r"\allowbreak{}".join(map(escape, wrapped(word, 110))) for word in typesettable(text).split())
    return re.sub(r"(?<=\d) (?=(?:[KMGTPE](?:iB)?|B|ms|s|\$\\mu\$s)\b)", "~", " ".join(words))


def width_of(text: str) -> float:
    return sum(_WIDTHS.get(character, _OTHER_WIDTH) for character in typesettable(text))


def wrapped(text: str, most: float) -> list[str]:
    """Lines of at most this width, broken between the parts of a name where possible."""
    text = typesettable(text)
    if width_of(text) <= most:
        return [text]
    lines = [""]
    for part in re.split(r"(?<=[ ._/])|(?<=[a-z])(?=[A-Z])", text):
        for piece in [part] if width_of(part) <= most else part:
            if lines[-1] and width_of((lines[-1] + piece).rstrip()) > most:
                lines.append("")
            lines[-1] += piece
    return [line.rstrip() for line in lines]
