"""The XML of a .osim file, with checked access to each part's properties."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

MAX_BYTES, MAX_DEPTH, MAX_ELEMENTS = 2**26, 64, 1_000_000
MAX_NUMBER = 1e12


class Part:
    """An element that describes one object, such as a body or a muscle.

    Attributes:
        kind, name: its OpenSim class, and its own name.
        defaults: the file's default object of each class, which fills in missing properties.
    """

    def __init__(self, element: Element, defaults: Mapping[str, Element]) -> None:
        self.element, self.defaults = element, defaults
        self.kind, self.name = element.tag, element.get("name", "")

    def refuse(self, reason: str = "is not supported") -> NoReturn:
        raise ValueError(
            f"{self.kind} {self.name!r} {reason}" if self.name else f"a {self.kind} {reason}"
        )

    def parts(self, *places: str) -> list["Part"]:
        """The objects at these ElementTree paths, such as "BodySet/objects/*"."""
        return [Part(x, self.defaults) for place in places for x in self.element.findall(place)]

    def part(self, *places: str) -> "Part":
        """The first object at these paths, which must exist."""
        if not (found := self.parts(*places)):
            self.refuse(f"has no {places[0].partition('/')[0]}")
        return found[0]

    def every(self, *kinds: str) -> Iterator["Part"]:
        """The objects of these classes, at any depth."""
        return (Part(x, self.defaults) for x in self.element.iter() if x.tag in kinds)

    def text(self, *names: str) -> str:
        """The first property that it has among `names`, or "" for none."""
        sources = (self.element, self.defaults.get(self.kind, self.element))
        found = ((x.findtext(name) or "").strip() for x in sources for name in names)
        return next(filter(None, found), "")

    def flag(self, name: str, default: bool = False) -> bool:
        text = self.text(name).lower()
        if text not in ("", "true", "false"):
            self.refuse(f"needs true or false for {name}")
        return text == "true" if text else default

    def numbers(self, name: str, default: Any = None, infinite: bool = False) -> np.ndarray:
        """A list of numbers. Given a `default`, it must be as long as that."""
        if not (words := self.text(name).translate(_SEPARATORS).split()):
            return self.refuse(f"has no {name}") if default is None else np.array(default, float)
        try:
            values = np.array(words, float)
        except ValueError:
            self.refuse(f"needs numbers for {name}")
        if default is not None and len(values) != len(default):
            self.refuse(f"needs {len(default)} for the count of numbers in {name}")
        if not (abs(values) <= (math.inf if infinite else MAX_NUMBER)).all():
            self.refuse(f"needs numbers up to {MAX_NUMBER:g} for {name}")
        return values

    def number(
        self, name: str, default: float, low: float = -math.inf, high: float = math.inf
    ) -> float:
        """One number, from `low` to `high`. It may be infinite only if the default is."""
        value = self.numbers(name, [default], math.isinf(default)).item()
        if not low <= value <= high:
            self.refuse(f"needs {name} from {low:g} to {high:g}, not {value:g}")
        return value


_SEPARATORS = str.maketrans("(),", "   ")


def parse_document(content: bytes) -> tuple[Part, int]:
    """The model in the bytes of a .osim file, and the file's version."""
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MB, too large for a model")
    # ElementTree's own parser would take a tag such as HuntCrossleyForce::ContactParameters for a
    # malformed namespace.
    builder, parser = TreeBuilder(), expat.ParserCreate()
    depth = count = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth, count
        depth, count = depth + 1, count + 1
        if depth > MAX_DEPTH or count > MAX_ELEMENTS:
            raise ValueError(f"it nests over {MAX_DEPTH} deep, or has over {MAX_ELEMENTS:,} tags")
        builder.start(tag.rpartition(":")[2], attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.rpartition(":")[2])

    def refuse_doctype(*_: Any) -> None:
        raise ValueError("it has a DOCTYPE, which no .osim file needs")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse_doctype
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"it is not XML: {error}") from None
    root = builder.close()
    model, version = root.find("Model"), root.get("Version", "")
    if root.tag != "OpenSimDocument" or model is None or not version.isdecimal():
        raise ValueError("it holds no OpenSim model")
    defaults = {x.tag: x for x in model.findall("defaults/*")}
    for section in model.findall("defaults"):
        model.remove(section)
    for element in model.iter():
        if "file" in element.attrib:
            Part(element, defaults).refuse("is kept in another file, which is not supported")
    return Part(model, defaults), int(version)
