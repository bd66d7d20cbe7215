"""The GitHub workflows in workflows/."""

from pathlib import Path


def test_no_artifact_of_a_workflow_has_several_paths():
    """For a job in a container, GitHub's runner would translate only the first path."""
    lines = [
        line.strip() for file in Path(__file__).parents[2].glob("workflows/*") for line in file.read_text().split("\n")
    ]
    paths = [line for line in lines if line.startswith("path:")]
    assert paths
    assert all(line.startswith("path: ${{ runner.temp }}/") for line in paths)
