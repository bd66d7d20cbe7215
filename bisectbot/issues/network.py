"""Whether a script downloads something, judged by its calls: comments and docstrings do not count."""

import ast
import re
from collections.abc import Sequence

from bisectbot.issues.pieces import Piece
from bisectbot.text import shorten

_FETCHERS = re.compile(
    r"(?:^|\.)(?:hub\.(?:load|list)|load_state_dict_from_url|download_url_to_file|load_url|hf_hub_download"
    r"|snapshot_download|download_url|download_asset|download_and_extract_archive|urlopen|urlretrieve)$"
    r"|^(?:requests|httpx)\.(?:get|post|head|request|stream)$|^(?:wget|gdown|nltk)\.download$"
    r"|^sklearn\.datasets\.fetch_|^tiktoken\.(?:get_encoding|encoding_for_model)$|^torchaudio\.pipelines\..*get_model$"
)
_FROM_A_HUB = re.compile(
    r"\.from_pretrained$|^(?:datasets\.)?load_dataset$|^transformers\.(?:pipelines\.)?pipeline$|^vllm\.LLM$"
    r"|^sentence_transformers\.\w+$|^whisper\.load_model$|^clip\.load$|^ultralytics\.[A-Z]\w+$"
)
_BACKBONED = re.compile(
    r"^torchvision\.models\.(?:detection|segmentation)\.(?:\w*rcnn|retinanet|fcos|ssd|fcn|deeplab|lraspp)"
)
_URL = re.compile(r"(?:https?|ftp|s3|gs|hf)://(?!localhost|127\.|0\.0\.0\.0|\[::1)")
_LOCAL = re.compile(
    r"[./~]|[A-Z]:[\\/]|\w+://(?:localhost|127\.|0\.0\.0\.0|\[::1)|(?:csv|json|text|parquet)$|.*\.yaml$"
)
_SHELL_FETCH = re.compile(r"\b(?:wget|curl|git clone|pip3? install|(?:hf|huggingface-cli) download)\b")
_WEIGHTS = re.compile(r"_Weights\b|^(?:DEFAULT|IMAGENET\w+|COCO\w+|KINETICS\w+)$")


def find_download(pieces: Sequence[Piece]) -> str | None:
    """The first call that needs the network, as it is written."""
    nodes = [(piece, node) for piece in pieces for node in ast.walk(piece.tree)]
    script = _Script([node for _, node in nodes])
    calls = [(piece, node) for piece, node in nodes if isinstance(node, ast.Call) and script.downloads(node)]
    if not calls:
        return None
    piece, call = min(calls, key=lambda pair: (pair[0].snippet.start, pair[1].lineno))
    lines = [line.encode() for line in piece.text.split("\n")[call.lineno - 1 : call.end_lineno]]
    lines[-1] = lines[-1][: call.end_col_offset]
    return shorten(b" ".join(lines)[call.col_offset :].decode(errors="ignore")[:1000], 160)


def shell_download(pieces: Sequence[Piece]) -> str | None:
    """A shell's line among the code that fetches files. It is not run, whether or not the network is allowed."""
    lines = (line for piece in pieces for line in piece.shell)
    return next((line for line in lines if _SHELL_FETCH.search(line) and " install" not in line), None)


class _Script:
    def __init__(self, nodes: Sequence[ast.AST]) -> None:
        self._aliases: dict[str, str] = {}
        self._values: dict[str, ast.expr] = {}
        self._own: set[str] = set()
        self._saves = False
        for node in nodes:
            if isinstance(node, ast.Import):
                self._aliases |= {alias.asname: alias.name for alias in node.names if alias.asname}
            elif isinstance(node, ast.ImportFrom):
                self._aliases |= {
                    one.asname or one.name: f"{(node.module or '')[:200]}.{one.name}" for one in node.names
                }
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._values[node.targets[0].id] = node.value
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                self._own.add(node.name)
            elif isinstance(node, ast.Attribute):
                self._saves = self._saves or node.attr == "save_pretrained"

    def downloads(self, call: ast.Call) -> bool:
        name = self._dotted(call.func)
        given = {one.arg: self._value(one.value) for one in call.keywords}
        values = [*map(self._value, call.args), *given.values()]
        texts = [self._text(value) for value in values]
        local = bool(texts and _LOCAL.match(texts[0]))
        if any(_is_on(given.get(key)) for key in ("download", "pretrained", "pretrained_backbone")):
            return True
        if name in self._own:
            return False
        if _FETCHERS.search(name):
            return not local and self._text(given.get("source")) != "local"
        if _FROM_A_HUB.search(name):
            offline = local or _is_on(given.get("local_files_only")) or name.endswith("Embedding.from_pretrained")
            return not offline and not (self._saves and "/" not in "".join(texts[:1]))
        if name.startswith("torchvision.models.") or "weights" in given:
            asked = any(_WEIGHTS.search(text or self._dotted(value)) for text, value in zip(texts, values, strict=True))
            by_default = _BACKBONED.match(name) and not {"weights_backbone", "pretrained_backbone"} & given.keys()
            legacy = name.startswith("torchvision.") and _is_true(given.get("weights") or next(iter(values), None))
            return bool(asked or by_default or legacy)
        if name.startswith(("subprocess.", "os.system", "os.popen")):
            words = [one for value in values for one in (value.elts[:20] if isinstance(value, ast.List) else [value])]
            return bool(_SHELL_FETCH.search(" ".join(map(self._text, words))))
        opens = re.search(r"(?i)load|read|open|fetch|^get$|from_", name.rpartition(".")[2])
        return bool(opens) and any(map(_URL.match, texts))

    def _value(self, node: ast.expr) -> ast.expr:
        return self._values.get(node.id, node) if isinstance(node, ast.Name) else node

    def _text(self, node: ast.expr | None) -> str:
        node = node.values[0] if isinstance(node, ast.JoinedStr) and node.values else node
        return node.value[:200] if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""

    def _dotted(self, node: ast.expr) -> str:
        parts: list[str] = []
        for _ in range(12):
            if isinstance(node, ast.Attribute):
                parts.append(node.attr)
                node = node.value
            elif isinstance(node, ast.Name) and isinstance(value := self._value(node), ast.Attribute):
                node = value
        root = self._aliases.get(node.id, node.id) if isinstance(node, ast.Name) else "?"
        return ".".join(part[:100] for part in (root, *reversed(parts)))


def _is_on(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and bool(node.value)


def _is_true(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is True
