"""Parse XML from strangers: no entities, so that a file never expands, and bounded nesting."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from detmap.parsing import read_bytes
from detmap.utils import InputError

MAX_DEPTH = 64


def read_xml(path: str) -> Element:
    """The root element. Tags are in lower case, without any namespace prefix."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    depth, encoding = 0, None

    def note_encoding(_version: str, declared: str | None, _standalone: int) -> None:
        nonlocal encoding
        encoding = declared

    def refuse(cause: str) -> None:
        raise InputError(f"{path}, line {parser.CurrentLineNumber}: {cause}")

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            refuse(f"elements are nested past the limit of {MAX_DEPTH}")
        builder.start(tag.rpartition(":")[2].lower(), attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.rpartition(":")[2].lower())

    def declare(*_: object) -> None:
        refuse("entity and attribute declarations are refused, as they can expand without limit")

    parser.buffer_text, parser.XmlDeclHandler = True, note_encoding
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = declare
    content = read_bytes(path)
    try:
        parser.Parse(content.lstrip(), True)
    except InputError:
        raise
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{path} declares the encoding {encoding!r:.40}, which is not read. Save the file as "
            "UTF-8, and declare that."
        ) from error
    except expat.ExpatError as error:
        raise InputError(
            f"{path} is not valid XML ({error}). Is it truncated, or not saved as UTF-8?"
        ) from error
    return builder.close()
