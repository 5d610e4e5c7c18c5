"""Parse XML from strangers: no entities, so that a file never expands, and bounded nesting."""

import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from detmap.parsing import read_bytes
from detmap.utils import InputError

MAX_DEPTH = 64
DECLARES_UTF8 = re.compile(rb"""(?i)[^<]{0,100}<\?xml[^>]{0,40}encoding=["'](utf_?8|utf.8.sig)""")


def read_xml(path: str) -> Element:
    return parse_xml(read_bytes(path), path)


def parse_xml(content: bytes, path: str) -> Element:
    """Parse XML, and give the root. Tags are in lower case, without any namespace prefix.

    The parser calls the tree's builder directly, since a Python call for each element would
    take three times as long as the two together.
    """
    builder, names, encodings = TreeBuilder(), dict[str, str](), []
    # Python's own writer declares "utf8" if it is given that spelling, which expat does not know.
    parser = expat.ParserCreate("utf-8" if DECLARES_UTF8.match(content) else None, intern=names)

    def declare(*_: object) -> None:
        raise InputError(
            f"{path}, line {parser.CurrentLineNumber}: entity and attribute declarations are "
            "refused, as they can expand without limit"
        )

    parser.buffer_text = True
    parser.XmlDeclHandler = lambda _version, encoding, _standalone: encodings.append(encoding)
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = declare
    try:
        parser.Parse(content.lstrip(), True)
    except InputError:
        raise
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{path} declares the encoding {encodings[0]!r:.40}, which is not read. Save the file "
            "as UTF-8, and declare that."
        ) from error
    except expat.ExpatError as error:
        _require_shallow(builder.close(), path)
        raise InputError(
            f"{path} is not valid XML ({error}). Is it truncated, or not saved as UTF-8?"
        ) from error
    finally:
        parser.EntityDeclHandler = parser.AttlistDeclHandler = None  # which refer to the parser
    root, spelling = builder.close(), "".join(filter(None, names))
    _require_shallow(root, path)
    if ":" in spelling or not spelling.islower():
        for element in root.iter():
            element.tag = element.tag.rpartition(":")[2].lower()
    return root


def _require_shallow(root: Element | None, path: str) -> None:
    level = [] if root is None else [root]
    if level and len([*filter(len, level[0].iter())]) < MAX_DEPTH:  # too few parents
        return
    for _ in range(MAX_DEPTH):
        if not (level := [child for parent in filter(len, level) for child in parent]):
            return
    raise InputError(f"{path}: elements are nested past the limit of {MAX_DEPTH}")
