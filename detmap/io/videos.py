"""Which video each image is a frame of."""

from detmap.data.tables import Images
from detmap.io.ids import folder_of
from detmap.parsing.table_columns import SPELLINGS, plain


def videos_or_folders(images: Images) -> list[str]:
    """Each image's video where its record states one, and otherwise its folder, if any."""
    records = images.attributes()
    fields = {plain(key): key for key in next(iter(records.values()), {})}
    if key := next((fields[name] for name in SPELLINGS["video"] if name in fields), None):
        return [str(records.get(image, {}).get(key, "")) for image in images.ids]
    return [*map(folder_of, images.display_names())]
