"""Converts MathML to LaTeX."""

import re
import unicodedata
from collections.abc import Iterable

from turbohtml import Element

from corpus.extraction.normalization import dom

_COMMAND_NAMES = {
    "×": "times", "÷": "div", "⋅": "cdot", "·": "cdot", "±": "pm", "∓": "mp", "≤": "leq", "≥": "geq",
    "≠": "neq", "≈": "approx", "≡": "equiv", "∼": "sim", "∝": "propto", "∞": "infty", "∂": "partial",
    "∇": "nabla", "∑": "sum", "∏": "prod", "∫": "int", "∮": "oint", "∈": "in", "∉": "notin", "⊂": "subset",
    "⊆": "subseteq", "∪": "cup", "∩": "cap", "∅": "emptyset", "∀": "forall", "∃": "exists", "¬": "neg",
    "∧": "wedge", "∨": "vee", "→": "to", "←": "leftarrow", "⇒": "Rightarrow", "⇔": "Leftrightarrow",
    "…": "ldots", "⋯": "cdots", "∘": "circ", "⊗": "otimes", "⊕": "oplus", "⟨": "langle", "⟩": "rangle",
    "λ": "lambda", "Λ": "Lambda", "\\": "backslash",
}  # fmt: skip
_GREEK_NAMES = {
    letter: unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"
} | {letter: unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΦΨΩ"}
_INVISIBLE_OPERATORS = "\u2061\u2062\u2063\u2064"
_CHARACTER_TABLE = str.maketrans(
    {character: f"\\{name} " for character, name in (_COMMAND_NAMES | _GREEK_NAMES).items()}
    | {character: f"\\{character}" for character in "{}%#&$_"}
    | dict.fromkeys(_INVISIBLE_OPERATORS, "")
    | {"−": "-", "′": "'"}
)
_FUNCTION_NAME = re.compile(
    r"(?:arc)?(?:sin|cos|tan)|(?:sin|cos|tan)h|cot|sec|csc|log|ln|exp|lim|m(?:in|ax)|det"
)
_FONT_COMMANDS = {"bold": "mathbf", "double-struck": "mathbb", "script": "mathcal", "fraktur": "mathfrak"}
_ACCENT_COMMANDS = {
    "^": "hat", "ˆ": "hat", "¯": "overline", "‾": "overline", "―": "overline", "–": "overline", "~": "tilde",
    "˜": "tilde", "˙": "dot", "¨": "ddot", "\\to": "vec", "\u20d7": "vec", "⏞": "overbrace",
}  # fmt: skip
_INFIX_OPERATORS = {
    "plus": "+", "minus": "-", "times": "\\times ", "divide": "/", "power": "^", "eq": "=", "neq": "\\neq ",
    "lt": "<", "gt": ">", "leq": "\\leq ", "geq": "\\geq ",
}  # fmt: skip
_VISIBLE_OPERATORS = {"\u2062": "\\cdot ", "\u2063": ",", "\u2064": "+"}
_ENCLOSURE_COMMANDS = {
    "radical": "sqrt", "top": "overline", "bottom": "underline", "box": "boxed", "roundedbox": "boxed",
}  # fmt: skip
_INVISIBLE_TAGS = {"annotation", "annotation-xml", "mphantom", "none", "mprescripts"}
_SINGLE_TOKEN = re.compile(r"\\[A-Za-z]+|[0-9.]+|.|\([^()]*\)")
_COMMAND_AT_END = re.compile(r"\\[A-Za-z]+$")
_MAX_COMMAND_LENGTH = 20


def convert_mathml(element: Element) -> str:
    """Return the LaTeX for a MathML element. An unknown element gives the concatenation of its children."""
    tag = element.tag.rpartition(":")[2]
    if tag in _INVISIBLE_TAGS:
        return ""
    if tag in ("mi", "mn", "mo", "ci", "cn", "mtext", "ms"):
        return _convert_token(element, tag)
    children = dom.get_child_elements(element)
    if not children and tag != "mspace":
        return element.text.translate(_CHARACTER_TABLE).strip()
    arguments = [convert_mathml(child) for child in children]
    _restore_invisible_operators(children, arguments)
    match tag, arguments:
        case "mspace", _:
            return _join_fragments(["\\,", *arguments])
        case "mfrac", [top, bottom] if re.fullmatch(r"0+[a-z]*", element.attr("linethickness") or ""):
            return f"{{{top} \\atop {bottom}}}"
        case "mfrac", [numerator, denominator]:
            return f"\\frac{{{numerator}}}{{{denominator}}}"
        case "msqrt", _:
            return f"\\sqrt{{{_join_fragments(arguments)}}}"
        case "mroot", [radicand, degree]:
            return f"\\sqrt[{degree}]{{{radicand}}}"
        case "mover", [base, accent] if accent in _ACCENT_COMMANDS:
            return f"\\{_ACCENT_COMMANDS[accent]}{{{base}}}"
        case (("msup" | "mover"), [base, superscript]):
            return _attach_scripts(base, "", superscript)
        case (("msub" | "munder"), [base, subscript]):
            return _attach_scripts(base, subscript, "")
        case (("msubsup" | "munderover"), [base, subscript, superscript]):
            return _attach_scripts(base, subscript, superscript)
        case "mmultiscripts", _:
            return _convert_multiscripts(children, arguments)
        case "mfenced", _:
            separator = (element.attr("separators", ",") or "").strip()[:1]
            opening = (element.attr("open", "(") or "").translate(_CHARACTER_TABLE)
            closing = (element.attr("close", ")") or "").translate(_CHARACTER_TABLE)
            return _join_fragments([opening, (separator or " ").join(arguments), closing])
        case "menclose", _ if "strike" in (element.attr("notation") or ""):
            return f"\\cancel{{{_join_fragments(arguments)}}}"
        case "menclose", _ if command := _ENCLOSURE_COMMANDS.get(element.attr("notation") or ""):
            return f"\\{command}{{{_join_fragments(arguments)}}}"
        case "mtable", _:
            return "\\begin{matrix} " + " \\\\ ".join(arguments) + " \\end{matrix}"
        case (("mtr" | "mlabeledtr"), _):
            return " & ".join(arguments)
        case (("semantics" | "maction"), [first, *_]):
            return first
        case "apply", _:
            return _convert_application(children[0].tag, arguments)
    return _join_fragments(arguments)


def _restore_invisible_operators(children: list[Element], arguments: list[str]) -> None:
    """Write into `arguments` each invisible operator without which its operands would read as one number."""
    for index in range(1, len(arguments) - 1):
        if arguments[index] or not arguments[index - 1][-1:].isdigit():
            continue
        operator = children[index].text.strip()
        operand = arguments[index + 1]
        if operand[:1].isdigit() or (operator == "\u2062" and re.match(r"\\frac\{\d+\}\{\d+\}", operand)):
            arguments[index] = _VISIBLE_OPERATORS.get(operator, "")


def _convert_token(element: Element, tag: str) -> str:
    text = dom.get_collapsed_text(element)
    if tag in ("mtext", "ms"):
        spaced_text = re.sub(r"\s+", " ", element.text)
        return "\\text{" + re.sub(r"([{}%#&$_])", r"\\\1", spaced_text) + "}" if text else "\\,"
    if _FUNCTION_NAME.fullmatch(text):
        return f"\\{text}"
    tex = text.translate(_CHARACTER_TABLE).strip()
    if font_command := _FONT_COMMANDS.get(element.attr("mathvariant") or ""):
        return f"\\{font_command}{{{tex}}}"
    return f"\\mathrm{{{tex}}}" if len(text) > 1 and text.isascii() and text.isalpha() else tex


def _join_fragments(fragments: Iterable[str]) -> str:
    """Join `fragments`, with a space where two numbers, or a command and a letter, would merge."""
    parts = [""]
    for fragment in filter(None, fragments):
        ending = parts[-1][-_MAX_COMMAND_LENGTH:]
        merges_numbers = ending[-1:].isdigit() and fragment[0].isdigit() and len(ending + fragment) > 2
        needs_space = merges_numbers or (fragment[0].isalnum() and _COMMAND_AT_END.search(ending))
        parts.append(f" {fragment}" if needs_space else fragment)
    return "".join(parts)


def _attach_scripts(base: str, subscript: str, superscript: str) -> str:
    tex = base if _SINGLE_TOKEN.fullmatch(base) else f"{{{base}}}"
    for operator, script in [("_", subscript), ("^", superscript)]:
        if script:
            tex += operator + (script if len(script) == 1 else f"{{{script}}}")
    return tex


def _convert_multiscripts(children: list[Element], arguments: list[str]) -> str:
    """Convert a base, pairs of a subscript and a superscript, then <mprescripts> and the preceding pairs."""
    tags = [child.tag for child in children]
    separator_index = tags.index("mprescripts") if "mprescripts" in tags else len(tags)
    postscripts = arguments[1:separator_index]
    prescripts = arguments[separator_index + 1 :]
    tex = _attach_scripts(arguments[0], _join_fragments(postscripts[::2]), _join_fragments(postscripts[1::2]))
    if prescripts:
        return _attach_scripts("", _join_fragments(prescripts[::2]), _join_fragments(prescripts[1::2])) + tex
    return tex


def _convert_application(operator_tag: str, children: list[str]) -> str:
    """Convert Content MathML's <apply>, whose first child is the operator."""
    operator, *operands = children
    if operator_tag not in _INFIX_OPERATORS:
        name = operator or f"\\operatorname{{{operator_tag}}}"
        return f"{name}({','.join(operands)})"
    symbol = _INFIX_OPERATORS[operator_tag]
    operands = [tex if _SINGLE_TOKEN.fullmatch(tex) else f"{{({tex})}}" for tex in operands]
    return symbol + operands[0] if len(operands) == 1 else symbol.join(operands)
