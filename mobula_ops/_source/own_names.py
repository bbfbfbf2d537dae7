"""Finds the names that a source declares although the toolkit has them too. The source's own win.

mobula_op.h opens our namespace, so each use of such a name would be ambiguous. The wrapper
therefore renames the source's declaration and its uses, and undefines a macro of ours.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from . import cuda_words
from .source import Source

_CHECKS = {"LOG", "CHECK", *(f"CHECK_{test}" for test in ("EQ", "NE", "LT", "LE", "GT", "GE"))}
MOBULAOP_MACROS = {
    *("KERNEL_RUN", "KERNEL_RUN_STREAM", "KERNEL_RUN_BEGIN", "KERNEL_RUN_END", "INDEX_TYPE_SWITCH"),
    *("LOG_INFO", "LOG_WARNING", "LOG_FATAL", "CHECK_BINARY_OP"),
    *("HOST_NUM_THREADS", "USING_CBLAS", "MOBULA_DLL", "byte"),
}
MOBULAOP_NAMES = {
    *("wchar", "ulonglong", "longdouble", "char_p", "wchar_p", "void_p", "CArray"),
    *("ADD_FUNC", "MAX_FUNC", "mobula_map", "mobula_reduce", "get_middle_loop_offset"),
    *("MemcpyHostToDev", "MemcpyDevToHost", "MemcpyDevToDev"),
}
# A source may add overloads to these function templates, and go on using ours beside them.
_OVERLOADABLE = {
    *("parfor", "get_parfor_range", "atomic_add", "new_array", "del_array", "Reduce", "UNUSED"),
    *("add_func", "max_func", "add_residual_reduce_func", "add_residual_merge_func"),
}
_MACROS = _CHECKS | MOBULAOP_MACROS
TOOLKIT_NAMES = {
    *_MACROS,
    *MOBULAOP_NAMES,
    *_OVERLOADABLE,
    *cuda_words.TYPE_NAMES,
    *("math", "half", "bfloat16", "acc_t", "View", "Stream", "get_num_threads", "get_thread_num"),
    *("parfor_group", "Group", "Random", "RandomStream", "random_checks", "random_draws"),
    *("uint", "ulong", "longlong", "ubyte", "gradient", "lanes", "atomic_max", "atomic_min"),
    *("float8_e4m3fn", "float8_e5m2"),
    # C++17 added this one to `std`, which old sources open.
    "clamp",
}
# These macros would replace even a member or a local variable with something that is not a name.
_GREEDY_MACROS = _MACROS - {"byte", "MOBULA_DLL"}
_LIBRARY_NAMESPACES = {"std", "mobula", "mobula_ops", "math"}
_BEFORE_EXPRESSIONS = {"return", "else", "do", "case", "throw", "sizeof", "and", "or", "not"}
_CLASS_KEYS = ("struct", "class", "union", "enum")
_STD_COMPLEX = re.compile(rb"\bstd\s*::\s*(?:complex|polar)\b|#\s*include\s*<complex>")


def preamble(source: Source, own_names: Iterable[str], has_complex_arrays: bool = False) -> str:
    """The directives that go between our headers and the source."""
    has_complex = has_complex_arrays or any(map(_STD_COMPLEX.search, source.texts()))
    renames = (f"#undef {x}\n" if x in _MACROS else f"#define {x} own_{x}\n" for x in own_names)
    includes = "#include <mobula/complex.h>\n" * has_complex + cuda_words.include_for(source)
    return includes + "".join(renames)


class OwnNames:
    """Collects those names while the reader walks a source."""

    def __init__(self) -> None:
        self._last_words = "", ""
        self._in_enum = False
        self._declared: set[tuple[str, tuple[str, ...]]] = set()
        self._opened = {"", "mobula"}
        self._classes: set[str] = set()
        # The names that the source takes from a library, as in std::clamp.
        self._qualified: set[str] = set()

    def found(self, macros: set[str]) -> set[str]:
        """`macros` are those that the source defines. A new CHECK replaces ours without help."""
        visible = {name for name, scopes in self._declared if self._opened & {*scopes[-1:]}}
        visible |= {name for name, scopes in self._declared if not scopes}
        own_macros = (macros & MOBULAOP_MACROS) | (self._qualified & _MACROS)
        return (visible - self._qualified) | own_macros

    def note_word(self, word: str) -> None:
        """Takes every token, inside functions and classes too."""
        earlier, last = self._last_words
        self._last_words = last, word
        self._in_enum = word == "enum" or (self._in_enum and word not in ("}", ";"))
        if (earlier, last) == ("using", "namespace") or (last == "::" and earlier in self._opened):
            self._opened.add(word)
        if last in _CLASS_KEYS and earlier not in ("<", ","):
            self._classes.add(word)
        if word in TOOLKIT_NAMES and last == "::" and earlier in _LIBRARY_NAMESPACES:
            if (earlier, word) != ("mobula", "byte"):
                self._qualified.add(word)
        elif word in _GREEDY_MACROS:
            follows_type = last.isidentifier() and last not in _BEFORE_EXPRESSIONS
            if follows_type or (self._in_enum and last in ("{", ",")):
                self.note(word, ())

    def note(self, name: str, namespaces: tuple[str, ...]) -> None:
        if name in TOOLKIT_NAMES:
            self._declared.add((name, namespaces))

    def note_statement(self, words: Sequence[str], namespaces: tuple[str, ...]) -> None:
        """Takes a statement outside functions and classes, up to its semicolon or its body."""
        if TOOLKIT_NAMES.isdisjoint(words) or words[:2] == ["using", "namespace"]:
            return
        for k in _declared_names(words):
            is_function = words[k + 1 : k + 2] == ["("]
            if not (is_function and words[k] in _OVERLOADABLE and self._is_overload(words, k)):
                self.note(words[k], namespaces)

    def _is_overload(self, words: Sequence[str], k: int) -> bool:
        """Whether C++ can choose between this function and our template of the same name."""
        has_own_types = "::" in words[k:] or not self._classes.isdisjoint(words[k:])
        return words[0] != "template" or words[k] == "UNUSED" or has_own_types


def _declared_names(words: Sequence[str]) -> Iterator[int]:
    depth, is_initialiser = 0, False
    padded = ["", *words, ";"]
    for k, (before, word, after) in enumerate(zip(padded, words, padded[2:], strict=False)):
        if not depth and before in ("=", ":", "->", ","):
            is_initialiser = before != "," or (is_initialiser and words[0] in _CLASS_KEYS)
        is_function_pointer = depth == 1 and (padded[k - 1], before, after) == ("(", "*", ")")
        is_declarator = not depth and after in ("=", "(", "[", ":", ",", ";", "final")
        # A statement that starts with a name and goes on is a macro's call or a constructor.
        is_used = (before == "::" and words[0] != "using") or (not before and after == "(")
        if (is_declarator or is_function_pointer) and not (is_initialiser or is_used):
            yield k
        depth += word in ("(", "[") or (word == "<" and before != "operator" and not is_initialiser)
        depth -= word in (")", "]") or (word == ">" and depth > 0 and not is_initialiser)
