"""Every warning code, by subject, with what it means.

The manual's list is made from this table, and `allow` is checked against it. A code is stable: once
released, it keeps its name.
"""

from collections.abc import Iterable

from detmap.utils import InputError, did_you_mean

SUBJECTS = {
    "A box's numbers may mean something else": {
        "boxes-look-like-corners": "They seem to be x1, y1, x2, y2, and were read otherwise.",
        "boxes-look-like-centres": "They seem to be a centre and a size.",
        "boxes-look-like-sizes": "They seem to be a corner and a size.",
        "boxes-look-transposed": "x and y seem to come in another order.",
        "boxes-look-like-fractions": "They seem to be fractions of the image, not pixels.",
        "boxes-look-like-thousandths": "They seem to be thousandths of the image.",
        "boxes-look-resized": "They seem to be in the pixels of the network's input.",
        "score-looks-first": "A text line seems to have its score before the box.",
        "score-looks-last": "A text line seems to have its score after the box.",
        "angles-look-like-degrees": "An angle, read as radians, is more than a full turn.",
        "assumed-radians": "Small angles were read as radians, and may be degrees.",
        "crs-differs": "Two maps are in different coordinate systems.",
    },
    "Shapes are unsound": {
        "negative-box-size": "A box has a negative width or height.",
        "zero-boxes": "An object's box is all zeros, so nothing can match it.",
        "boxes-outside-image": "A box lies wholly outside its image.",
        "empty-masks": "A mask has one pixel at most.",
        "invalid-polygon": "An outline crosses or touches itself.",
        "polygons-not-clipped": "An image has no size at which to cut its polygons off.",
    },
    "Another shape was scored than you may expect": {
        "boxes-as-masks": "A detection has no mask, so its box stood in.",
        "only-upright-boxes": "One side has no outlines, so its upright boxes stood in.",
        "shapes-scored-as-boxes": "The detections have other shapes, and no boxes of their own.",
        "rotation-not-applied": "A box has a rotation among its attributes, and was not turned.",
        "assumed-outlines": "YOLO lines were read as outlines, and may be poses.",
        "poses-without-area": "A pose states no `area`, so its whole box scaled OKS.",
        "assumed-sigmas": "No sigmas are stated, so all keypoints have the same.",
    },
    "The sides number their classes differently": {
        "class-ids-look-shifted": "One side seems to count from 0 and the other from 1.",
        "class-ids-look-renumbered": "Another usual numbering fits the detections better.",
        "classes-look-mixed-up": "A class's detections lie on the objects of another.",
        "classes-look-like-synonyms": "Detected names seem to be plurals or synonyms of labels.",
        "unknown-classes": "Detections of classes that the labels do not list were left out.",
        "no-class-in-common": "No class has both objects and detections.",
    },
    "detmap had to choose how classes pair": {
        "classes-joined-by-id": "The sides have no class name in common.",
        "class-ids-renumbered": "The ids were read as Ultralytics writes them.",
        "class-ids-ambiguous": "The boxes do not show whether such ids count from 0 or 1.",
        "class-numbers-read-as-ids": "Numbers were read as category ids, and may be indices.",
        "class-numbers-read-as-names": "Numbers were paired with classes named by numerals.",
        "class-numerals-ambiguous": "The boxes do not show whether numerals are names or numbers.",
        "class-names-respelled": "Names that differ slightly in spelling were paired.",
    },
    "Classes are missing or doubled": {
        "classes-never-predicted": "More labelled classes have no detection than chance explains.",
        "detections-in-one-class": "The labels have several classes, and the detections one.",
        "similar-class-names": "Two classes' names differ only in case or spacing.",
        "placeholder-class": "A class such as `DontCare` was scored as an ordinary one.",
        "one-class-assumed": "A table has no column for the class, and another may be it.",
        "class-property-not-read": "The same for the properties of GeoJSON's features.",
        "class-list-not-read": "A list of class names beside the labels is not UTF-8.",
        "classes-not-in-hierarchy": "The hierarchy lacks a class, which thus has no parent.",
    },
    "Images may be paired wrongly": {
        "images-joined-by-id": "The sides have no file name in common.",
        "image-names-changed": "Names that differ in a regular way were paired.",
        "image-names-differ": "Names that seem to mean one image were not paired.",
        "image-ids-look-shifted": "The detections fit the image before or after their own.",
        "frames-look-shifted": "One side seems to count frames from 0 and the other from 1.",
        "video-names-differ": "The labels and the tracks each state one video, by other names.",
        "image-ids-read-as-names": "The detections' image ids were read as file names.",
        "image-ids-look-like-names": "They were read as ids, and fit better as file names.",
        "image-sizes-differ": "A picture's own size replaced the one that is stated for it.",
    },
    "One side covers too little": {
        "no-objects": "There is no object to find.",
        "no-detections": "There is no detection to score.",
        "labels-cover-few-images": "Many images with detections are not among the labels.",
        "results-cover-few-images": "Most images, a video or a long run of them have no results.",
        "images-on-one-side": "One of two sets of boxes lacks images that the other has boxes in.",
        "images-not-annotated": "The labelling tool marks some images as skipped or not done.",
        "missing-videos": "A video has no tracks. This is an error, unless it is allowed.",
        "nothing-matches": "Few detections match, or no more than chance, for no known cause.",
    },
    "Something was left out": {
        "skipped-files": "A folder holds files that were not read.",
        "skipped-shapes": "A shape is empty, or of a kind that cannot be scored.",
        "unlabelled-videos": "A tracker's output has videos that the labels lack.",
        "untracked-boxes": "Some of a tracker's boxes have no id.",
        "untidy-answers": "A language model's answer had no boxes, was cut short or was unsound.",
        "placeholder-rows": "A row without a real box was taken to mark an empty image.",
        "several-annotations": "An image was annotated more than once, and the last was read.",
        "objects-on-unlisted-images": "An object is on an image that its file does not list.",
        "objects-of-unlisted-classes": "An object has a class that its file does not list.",
        "cap-cuts-detections": "The cap cut off detections in crowded images, and AP shows it.",
        "not-converted": "The format that `convert` writes cannot hold something.",
    },
    "Something comes twice": {
        "repeated-annotation-ids": "Objects share an id.",
        "repeated-image-ids": "Images share an id.",
        "repeated-category-ids": "Classes share an id.",
        "repeated-image-names": "One file is listed under several image ids.",
        "repeated-objects": "Objects have the same image, class and box.",
        "repeated-detections": "Detections have the same image, class, box and score.",
        "repeated-images-differ": "An evaluator got one image id with different contents.",
        "copied-files": "A label file is named as a copy of another, and has its content.",
        "several-splits": "Folders such as `train` and `val` were read together.",
        "no-nms": "Many detections nearly copy a better one, and suppressing them raises AP.",
    },
    "Scores are doubtful": {
        "scores-look-cut": "None is below 0.2, or 0.4 among under 100, so curves may end early.",
        "scores-look-inverted": "Wrong detections score higher than right ones.",
        "scores-look-mixed": "Some seem to run to 1 and others to 100.",
        "scores-all-equal": "All are the same, so AP follows the order of the records.",
        "no-scores": "The detections have none, so only precision, recall and F1 mean much.",
        "ground-truth-has-scores": "The labels have scores, so the arguments may be swapped.",
    },
    "A label's fields are doubtful, or have no effect": {
        "placeholder-areas": "`area`, which decides sizes and OKS, is constant or far off.",
        "keypoint-counts-differ": "`num_keypoints` disagrees on whether any point is labelled.",
        "ignore-flag-not-honoured": "The protocol counts objects that are marked `ignore`.",
        "difficult-objects-counted": "The protocol counts objects that are marked `difficult`.",
        "no-verified-labels": "The protocol needs to know where classes are absent.",
    },
    "The files belong to another protocol": {
        "looks-like-lvis": "The labels list the classes that each image was checked for.",
        "looks-like-lvis-fixed": "Most classes have the same large number of detections.",
        "looks-like-crowdpose": "The images have a `crowdIndex`, or the poses CrowdPose's points.",
        "looks-like-wholebody": "The poses have feet, faces and hands, which were not scored.",
        "assumed-mot17": "MOT's labels have class 6, and their path names no release.",
        "looks-like-kitti": "They have objects for which KITTI has its own rules.",
        "looks-like-nuscenes": "The same for nuScenes.",
        "looks-like-crowdhuman": "The same for CrowdHuman.",
        "looks-like-visdrone": "The same for VisDrone.",
        "looks-like-widerface": "The same for WIDER FACE.",
        "looks-like-citypersons": "The same for CityPersons.",
    },
    "A benchmark's rules will lower or skew the figure": {
        "too-few-objects": "With so few objects, even a perfect detector falls short.",
        "no-image-boxes": "KITTI's results have placeholders for their 2D boxes.",
        "class-not-scored": "One of the benchmark's classes is left out of the mean.",
        "class-without-objects": "nuScenes counts a class without objects, with an AP of 0.",
        "scenes-partly-covered": "The results leave out some samples of a scene.",
        "detections-out-of-range": "Every detection is too far from the vehicle to count.",
        "scores-not-positive": "nuScenes takes a score of 0 for a recall that was not reached.",
        "unsorted-detections": "The benchmark's tool takes lines as they come, and not by score.",
        "classes-under-cap": "Some classes have fewer detections than fixed AP expects.",
        "unread-results": "WIDER FACE's tool finds no detections in a missing or malformed file.",
        "miss-rate-too-low": "A false positive ranks first, among too few images for CityPersons.",
        "image-sizes-unknown": "Boxes or regions could not be cut at an image's border.",
    },
    "A server would reject a submission": {
        "submission-form": "It is not one plain JSON list of COCO results.",
        "submission-types": "Ids or numbers are written as text, or the reverse.",
        "unknown-images": "It has results for images that the challenge does not list.",
    },
    "A table of runs is incomplete": {
        "missing-runs": "A model lacks a seed or a set that another has.",
        "runs-without-labels": "A run's test set has no ground truth.",
    },
    "An option names nothing in the data": {
        "ignore-matches-nothing": "No object fits an ignore rule.",
        "class-map-unmatched": "The class map names a class that does not exist.",
        "class-map-unlabelled": "It turns detections into a class that the labels lack.",
        "tags-unknown-images": "The tags name an image that was not scored.",
    },
    "An analysis is unsure": {
        "rare-classes": "Classes in few images decide much of the mAP, or the verdict.",
        "classes-lost": "Sharing classes hides from the gate one that B never predicts.",
        "fixes-decide": "The verdict differs without the labels' fixes, or that cannot be told.",
        "scores-shifted": "B needs another confidence threshold than A.",
        "saved-options-differ": "The models were scored with another least score or NMS.",
        "target-unreachable": "No threshold meets the goal, overall or for a class.",
        "thresholds-missing-classes": "The saved thresholds have no entry for a class.",
        "thresholds-other-rules": "They were tuned for another geometry, overlap or NMS.",
    },
    "A picture cannot be shown properly": {
        "image-missing": "It is not in the folder.",
        "image-outside-folder": "It lies behind a link that leads out of the folder.",
        "image-unreadable": "It cannot be decoded.",
        "image-size-differs": "It has other proportions than the labels state.",
    },
    "Another metric may mislead": {
        "single-class": "The labels hold one class, so there is no AUC or AP.",
        "no-threshold": "Scores are not probabilities, so there is no confusion matrix.",
        "fid-few-samples": "FID from so few samples is biased upwards.",
        "unknown-network": "One side's features do not name the network that made them.",
        "data-range-too-small": "The pixels span much more than the data range.",
        "identical-images": "Two images are the same, so their PSNR is infinite.",
    },
}
CODES = {code: meaning for codes in SUBJECTS.values() for code, meaning in codes.items()}
INCONCLUSIVE = "inconclusive"  # no warning, but a gate's outcome that `allow` can let pass


def require_known_codes(codes: Iterable[object], allow: str) -> None:
    """Refuse a misspelt code, which would silence nothing. `allow` is how to spell the option."""
    known = [*CODES, INCONCLUSIVE]
    for code in codes:
        if code not in known:
            hint = did_you_mean(code, known) or " A warning shows its code in [ ]."
            raise InputError(f"{allow}: there is no warning {code!r:.60}.{hint}")
