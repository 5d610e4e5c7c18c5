"""Read one tag from many small XML files at once, without a Python object for each element."""

import re
from collections.abc import Sequence
from typing import Any

from lxml import etree

from detmap.parsing.xml_files import MAX_DEPTH

UTF8_START = re.compile(
    rb"""(\xef\xbb\xbf)?(<\?xml version=(["'])1\.0\3( encoding=(["'])(?i:utf-8)\5)? ?\?>)?"""
)
# A comment, a declaration, or a tag that `parse_xml` would respell.
UNUSUAL_MARKUP = re.compile(rb"<(?![-a-z0-9_./]+[\s>])")
WRAPPER = "FILE"  # in capitals, so that no plain file can open one


class PlainFiles:
    """Files with one root tag, in UTF-8, of nothing but text and elements in lower case.

    They give the texts that `parse_xml` gives. Any others, valid or not, are a `ValueError`.
    A path is an XPath below each file's root, and "." is the root itself.
    """

    def __init__(self, contents: Sequence[bytes], root: str) -> None:
        bodies = [UTF8_START.sub(b"", content.lstrip(), count=1) for content in contents]
        if any(map(UNUSUAL_MARKUP.search, bodies)):
            raise ValueError
        start, end = f"<{WRAPPER}>".encode(), f"</{WRAPPER}>".encode()
        text = b"".join([b"<files>", start, (end + start).join(bodies), end, b"</files>"])
        try:
            self._tree = etree.fromstring(text, etree.XMLParser(remove_blank_text=True))
        except etree.XMLSyntaxError as error:
            raise ValueError from error
        self._roots = f"{WRAPPER}/{root}"
        nodes, roots = map(self._count, (f"{WRAPPER}/node()", f"{WRAPPER}[{root}]"))
        too_deep = self._count(self._roots + "/*" * MAX_DEPTH)
        if not nodes == roots == len(bodies) or too_deep or b"xmlns" in text:
            raise ValueError
        self._counts: dict[str, int] = {}

    def _count(self, xpath: str) -> int:
        return int(self._tree.xpath(f"count({xpath})"))

    def count(self, path: str) -> int:
        """How many elements are at a path, in all the files."""
        if path not in self._counts:
            self._counts[path] = self._count(f"{self._roots}/{path}")
        return self._counts[path]

    def counts_by_file(self, tag: str) -> list[int]:
        """How many children with this tag each root has."""
        return [len([*root.iterchildren(tag)]) for root in self._tree.xpath(self._roots)]

    def texts(self, parents: str, tag: str) -> list[Any]:
        """`findtext(tag)` of each element at a path: a string, or None if it has no such child."""
        children, count = f"{self._roots}/{parents}/{tag}[1]", self.count(parents)
        contents = self._tree.xpath(f"{children}/node()[1]", smart_strings=False)
        if len(contents) == count and set(map(type, contents)) <= {str}:
            return contents
        text_of = {child.getparent(): child.text or "" for child in self._tree.xpath(children)}
        if not text_of:
            return [None] * count
        return [*map(text_of.get, self._tree.xpath(f"{self._roots}/{parents}"))]
