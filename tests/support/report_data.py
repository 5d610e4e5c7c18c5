"""Inputs for the tests of the report and the plots."""

import json

HOSTILE_NAMES = [
    "</script><script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    "=SUM(A1) $x^2$ \\frac",
    "行人 & 自行车",
    "{{ 7 * 7 }} <!-- ${name}",
    "__proto__",
]


def load(sample, name):
    return json.loads((sample / f"{name}.json").read_text())


def with_hostile_names(sample):
    gt = load(sample, "gt")
    for category, name in zip(gt["categories"], HOSTILE_NAMES, strict=True):
        category["name"] = name
    for image in gt["images"]:
        image["file_name"] = f'<b id="{image["id"]}">图.jpg'
    return gt
