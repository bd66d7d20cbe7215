"""Reads a bug report: its script, its good and bad versions, and the failure that it shows. Nothing here does I/O.

Start at `reader.read_issue`. It finds the script in four steps:

    blocks           splits the Markdown into prose and code blocks
    snippets         finds the text in them that may be Python (with classify_lines)
    parse_snippets   trims and parses each snippet (with name_analysis)
    script           picks the snippets that make up the script (with snippet_graph and captions)

The other modules each read one more fact: versions, good_and_bad, pip_installs, downloads and failure.

Anyone can write an issue, so reading must take linear time on any text. That is why the regular expressions use
possessive quantifiers (`*+`, `++` and `{0,80}+`, which never backtrack) and bounded repeats, and why text is often cut,
as in `line[:200]`, before it is matched. After changing a pattern, run `python -m benchmarks.fuzz_readers`.
"""
