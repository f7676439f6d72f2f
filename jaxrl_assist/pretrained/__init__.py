"""The policies that come with the package. `pretrained/NAME` serves wherever a run does."""

from pathlib import Path

PREFIX = "pretrained"
_FOLDER = Path(__file__).parent


def names() -> list[str]:
    """The names of the shipped policies, each as `pretrained/NAME`."""
    return [f"{PREFIX}/{file.stem}" for file in sorted(_FOLDER.glob("*.npz"))]


def shipped_file(path: Path) -> Path | None:
    """The file of the shipped policy that `path` names. A user's own files come first."""
    if path.parent != Path(PREFIX) or path.exists():
        return None
    if path.as_posix() not in names():
        raise FileNotFoundError(f"{path} is no run, nor one of {', '.join(names())}")
    return _FOLDER / f"{path.name}.npz"
