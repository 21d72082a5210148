"""Find a script in the user's copy of a repository."""

from pathlib import Path


def find_script(folder: Path, repository: str, script: str) -> Path:
    """``folder`` is the copy itself, the script's own folder, or the one that holds the copy."""
    for pattern in (script, Path(script).name, f"*/{script}"):
        if found := sorted(folder.glob(pattern)):
            return found[0]
    raise FileNotFoundError(
        f"there is no {script} in {str(folder)!r}. Pass authors= the folder of your copy of "
        f"{repository}."
    )
