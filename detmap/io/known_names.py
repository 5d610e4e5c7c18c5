"""The class names of well-known data sets, which `--names` takes in place of a file."""

from detmap.data import Id
from detmap.io.ids import COCO_IDS

# By category id, from 1. Eleven of them were never labelled, and are not in `COCO_IDS`.
COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "street sign,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,"
    "giraffe,hat,backpack,umbrella,shoe,eye glasses,handbag,tie,suitcase,frisbee,skis,snowboard,"
    "sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,plate,"
    "wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,"
    "pizza,donut,cake,chair,couch,potted plant,bed,mirror,dining table,window,desk,toilet,door,tv,"
    "laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,blender,"
    "book,clock,vase,scissors,teddy bear,hair drier,toothbrush,hair brush"
)
VOC = (
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,"
    "person,pottedplant,sheep,sofa,train,tvmonitor"
)
_COCO91: dict[Id, str] = dict(enumerate(COCO.split(","), 1))
KNOWN_NAMES: dict[str, dict[Id, str]] = {
    "coco80": dict(enumerate(_COCO91[each] for each in COCO_IDS)),
    "coco91": _COCO91,
    "voc": dict(enumerate(VOC.split(","))),
}
