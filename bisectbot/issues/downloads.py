"""Finds out whether a script downloads something. Only its calls count, and not its comments or docstrings."""

import ast
import re
from collections.abc import Sequence

from bisectbot.issues.parse_snippets import Snippet
from bisectbot.text import shorten

# These three are matched against a function's full name, such as "torch.hub.load".
_DOWNLOAD_FUNCTION = re.compile(
    r"(?:^|\.)(?:hub\.(?:load|list)|load_state_dict_from_url|download_url_to_file|load_url|hf_hub_download"
    r"|snapshot_download|download_url|download_asset|download_and_extract_archive|urlopen|urlretrieve)$"
    r"|^(?:requests|httpx)\.(?:get|post|head|request|stream)$|^(?:wget|gdown|nltk)\.download$"
    r"|^sklearn\.datasets\.fetch_|^tiktoken\.(?:get_encoding|encoding_for_model)$|^torchaudio\.pipelines\..*get_model$"
)
_HUB_LOADER = re.compile(
    r"\.from_pretrained$|^(?:datasets\.)?load_dataset$|^transformers\.(?:pipelines\.)?pipeline$|^vllm\.LLM$"
    r"|^sentence_transformers\.\w+$|^whisper\.load_model$|^clip\.load$|^ultralytics\.[A-Z]\w+$"
)
# These models download their backbone's weights even with `weights=None`.
_MODEL_WITH_BACKBONE = re.compile(
    r"^torchvision\.models\.(?:detection|segmentation)\.(?:\w*rcnn|retinanet|fcos|ssd|fcn|deeplab|lraspp)"
)

_REMOTE_URL = re.compile(r"(?:https?|ftp|s3|gs|hf)://(?!localhost|127\.|0\.0\.0\.0|\[::1)")
# A path, a loopback URL, a format as in `load_dataset("csv")`, or a model's configuration as in `YOLO("net.yaml")`.
_LOCAL_SOURCE = re.compile(
    r"[./~]|[A-Z]:[\\/]|\w+://(?:localhost|127\.|0\.0\.0\.0|\[::1)|(?:csv|json|text|parquet)$|.*\.yaml$"
)
_DOWNLOAD_COMMAND = re.compile(r"\b(?:wget|curl|git clone|pip3? install|(?:hf|huggingface-cli) download)\b")
_PRETRAINED_WEIGHTS = re.compile(r"_Weights\b|^(?:DEFAULT|IMAGENET\w+|COCO\w+|KINETICS\w+)$")


def find_download_call(snippets: Sequence[Snippet]) -> str | None:
    """Return the source text of the first call that needs the network."""
    detector = _DownloadDetector([node for snippet in snippets for node in snippet.nodes])
    for snippet in sorted(snippets, key=lambda snippet: snippet.start):
        if calls := [node for node in snippet.nodes if isinstance(node, ast.Call) and detector.downloads(node)]:
            call = min(calls, key=lambda node: node.lineno)
            # `ast.get_source_segment` takes quadratic time on a long line in Python 3.11. Columns count UTF-8 bytes.
            *lines, last = snippet.text.encode().split(b"\n")[call.lineno - 1 : call.end_lineno]
            source = b" ".join([*lines, last[: call.end_col_offset]])[call.col_offset :]
            return shorten(source.decode(errors="ignore")[:1000], 160)
    return None


def find_download_command(snippets: Sequence[Snippet]) -> str | None:
    """Return the first shell command among the code that fetches files, such as `!wget`. Installs do not count."""
    commands = (command for snippet in snippets for command in snippet.shell_commands)
    return next((line for line in commands if _DOWNLOAD_COMMAND.search(line) and " install" not in line), None)


class _DownloadDetector:
    """Judges the calls of one script, following its import aliases and simple assignments."""

    def __init__(self, nodes: Sequence[ast.AST]) -> None:
        self._import_aliases: dict[str, str] = {}
        self._variables: dict[str, ast.expr] = {}
        self._defined_in_script = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        self._saves_a_model = any(isinstance(node, ast.Attribute) and node.attr == "save_pretrained" for node in nodes)
        for node in nodes:
            if isinstance(node, ast.Import):
                self._import_aliases |= {alias.asname: alias.name for alias in node.names if alias.asname}
            elif isinstance(node, ast.ImportFrom):
                module = (node.module or "")[:200]
                self._import_aliases |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._variables[node.targets[0].id] = node.value

    def downloads(self, call: ast.Call) -> bool:
        function = self._full_name(call.func)
        keywords = {keyword.arg: self._resolve(keyword.value) for keyword in call.keywords}
        arguments = [*map(self._resolve, call.args), *keywords.values()]
        source = _string(arguments[0]) if arguments else ""

        if any(_constant(keywords.get(flag)) for flag in ("download", "pretrained", "pretrained_backbone")):
            return True
        if function in self._defined_in_script:
            return False
        if _DOWNLOAD_FUNCTION.search(function):
            return not _LOCAL_SOURCE.match(source) and _string(keywords.get("source")) != "local"
        if _HUB_LOADER.search(function):
            is_local = function.endswith("Embedding.from_pretrained") or _constant(keywords.get("local_files_only"))
            # After `save_pretrained("out")`, "out" is a folder, but "owner/model" is still on the hub.
            return not (is_local or _LOCAL_SOURCE.match(source) or (self._saves_a_model and "/" not in source))
        if function.startswith("torchvision.models.") or "weights" in keywords:
            if any(_PRETRAINED_WEIGHTS.search(_string(value) or self._full_name(value)) for value in arguments):
                return True
            if _MODEL_WITH_BACKBONE.match(function) and not {"weights_backbone", "pretrained_backbone"} & {*keywords}:
                return True
            # `resnet18(True)` and `resnet18(weights=True)` are old ways to ask for pretrained weights.
            weights = keywords.get("weights") or next(iter(arguments), None)
            return function.startswith("torchvision.") and _constant(weights) is True
        if function.startswith(("subprocess.", "os.system", "os.popen")):
            lists = (argument.elts[:20] if isinstance(argument, ast.List) else [argument] for argument in arguments)
            return bool(_DOWNLOAD_COMMAND.search(" ".join(_string(word) for words in lists for word in words)))
        reads_something = re.search(r"(?i)load|read|open|fetch|^get$|from_", function.rpartition(".")[2])
        return bool(reads_something) and any(_REMOTE_URL.match(_string(argument)) for argument in arguments)

    def _resolve(self, node: ast.expr) -> ast.expr:
        return self._variables.get(node.id, node) if isinstance(node, ast.Name) else node

    def _full_name(self, node: ast.expr) -> str:
        """Return "torchvision.models.resnet18" for `tv.models.resnet18`, after `import torchvision as tv`."""
        attributes: list[str] = []
        for _ in range(12):  # The bound also ends a cycle such as `a = a.b`.
            if isinstance(node, ast.Attribute):
                attributes.append(node.attr)
                node = node.value
            elif isinstance(node, ast.Name) and isinstance(value := self._resolve(node), ast.Attribute):
                node = value
        root = self._import_aliases.get(node.id, node.id) if isinstance(node, ast.Name) else "?"
        return ".".join(part[:100] for part in (root, *reversed(attributes)))


def _constant(node: ast.expr | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None


def _string(node: ast.expr | None) -> str:
    """Return the start of a string literal or an f-string, and "" for any other expression."""
    value = _constant(node.values[0] if isinstance(node, ast.JoinedStr) and node.values else node)
    return value[:200] if isinstance(value, str) else ""
