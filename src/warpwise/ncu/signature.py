"""A kernel's bare function name: the one part of its name on which profilers agree."""

import re
from functools import lru_cache

_OPENERS = {")": "(", ">": "<", "]": "["}
_LIBRARY = re.compile(
    r"\b(?:at|at_cuda_detail|c10|cub|cutlass\w*|cudnn|cublas\w*|thrust|flash|pytorch_flash|fmha\w*)::"
    r"|^(?:void )?(?:nvjet|cudnn|cutlass|cublas|nccl|cupy|fmha|triton_(?:poi|red|per|tem|for))"
    r"|^(?:void )?(?:sm\d+|volta|turing|ampere|hopper|magma)_|^(?:void )?(?:splitKreduce|gemv|gemmk1)"
    r"|^_ZN(?:2at|7cutlass|5cudnn)"
)


@lru_cache(maxsize=1 << 14)
def function_name(signature: str) -> str:
    """`fma` for `void lib::fma<2048>(float *)`, and for its mangled form."""
    if signature.startswith("_Z"):
        return _mangled_function(signature) or signature
    text = signature.strip()
    while text and text[-1] in _OPENERS and (opening := _opening_of_last(text)) > 0:
        text = text[:opening].rstrip()
    if text.count("<") != text.count(">") or text.count("(") != text.count(")"):  # cut short
        text = re.split(r"[<(]", re.sub(r"\(anonymous namespace\)|<unnamed>", "", text), maxsplit=1)[0]
    if text == signature.strip() and "::" not in text:
        return text.removeprefix("void ")
    return re.split(r"::| ", text)[-1] or signature


def is_library_kernel(signature: str) -> bool:
    """Whether the user can change only how the kernel is called, and not its code."""
    return _LIBRARY.search(signature) is not None


def _opening_of_last(text: str) -> int:
    """Where the bracket that ends the text opens; -1 if nowhere. In parentheses, < and > may be operators."""
    closer, depth, parentheses = text[-1], 0, 0
    for position in range(len(text) - 1, -1, -1):
        character = text[position]
        if closer == ">":
            parentheses += (character == ")") - (character == "(")
        if not parentheses:
            depth += (character == closer) - (character == _OPENERS[closer])
            if not depth:
                return position
    return -1


def _mangled_function(name: str) -> str:
    """Each part of a mangled name follows its length, and a nested name begins with N."""
    nested = name.startswith("_ZN")
    position, part = 2 + nested, ""
    while length := re.match(r"L?(\d{1,4})", name[position : position + 5]):
        position += length.end() + int(length[1])
        part = name[position - int(length[1]) : position]
        if not nested:
            break
    return part
