"""The usual names of a table's columns."""

import re
from collections.abc import Sequence

from detmap.data import CROWD, DIFFICULT, GROUP_OF, IGNORE

# Each role's names, best first, in lower case and without punctuation or spaces.
ROLES = {
    "image_id": "imageid imgid frameid patientid",
    "file": "filename imagename imagepath filepath imagefile imgpath imgname image img file path "
    "frame framenumber frameindex frameidx",
    "video": "video videoid videoname sequence sequenceid",
    "class_id": "categoryid classid labelid catid classindex classidx",
    "class": "classname categoryname labelname label class category cls labels classes name "
    "predclass predlabel predictedclass predictedlabel",
    "object_id": "annotationid objectid",
    "predictions": "predictionstring",  # Kaggle's: all of an image's boxes in one cell
    "score": "score confidence conf scores probability prob confidencescore predscore",
    "x1": "xmin x1 left xtl minx bboxxmin bboxx1 bboxleft bbleft",
    "y1": "ymin y1 top ytl miny bboxymin bboxy1 bboxtop bbtop",
    "x2": "xmax x2 right xbr maxx bboxxmax bboxx2",
    "y2": "ymax y2 bottom ybr maxy bboxymax bboxy2",
    "x0": "x0",
    "y0": "y0",
    "x3": "x3",
    "y3": "y3",
    "x4": "x4",
    "y4": "y4",
    "x": "x bboxx boxx",
    "y": "y bboxy boxy",
    "cx": "cx xc xcenter centerx xcentre centrex",
    "cy": "cy yc ycenter centery ycentre centrey",
    "w": "w bboxwidth boxwidth bboxw boxw bbwidth",
    "h": "h bboxheight boxheight bboxh boxh bbheight",
    "width": "width",
    "height": "height",
    "bbox": "bbox box boundingbox",
    "wkt": "polygonwktpix wkt polygonwkt geometrywkt polygonwktgeo geometry geom thegeom polygon",
    "angle": "angle theta rotation",
    "image_width": "imagewidth imgwidth imgw imagew",
    "image_height": "imageheight imgheight imgh imageh",
    "area": "area",
    "crowd": "iscrowd crowd",
    "difficult": "difficult isdifficult",
    "ignore": "ignore",
    "group_of": "isgroupof groupof",
}
SPELLINGS = {role: names.split() for role, names in ROLES.items()}
FLAG_ROLES = {"crowd": CROWD, "difficult": DIFFICULT, "ignore": IGNORE, "group_of": GROUP_OF}
BOX_ROLES = {"x0", "x1", "x", "cx", "bbox"}
UNIT = re.compile(r"\(.*\)|\[.*\]")


def plain(name: object) -> str:
    return "".join(filter(str.isalnum, UNIT.sub("", str(name)[:100]).lower()))


def find_roles(names: Sequence[object]) -> dict[str, int]:
    """Give the position of the column that plays each role."""
    position = {plain(name): number for number, name in reversed(list(enumerate(names)))}
    found = {
        role: [position[name] for name in spellings if name in position]
        for role, spellings in SPELLINGS.items()
    }
    return {role: columns[0] for role, columns in found.items() if columns}


def is_header(names: Sequence[object]) -> bool:
    roles = find_roles(names)
    if "predictions" in roles:
        return len(names) > 1
    if "wkt" in roles and not {"image_id", "file"}.isdisjoint(roles):
        return True
    return len(roles) >= 3 and not BOX_ROLES.isdisjoint(roles)
