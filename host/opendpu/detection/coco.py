"""Detections as a data set in COCO's JSON format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from .detector import Detection


@dataclass
class Coco:
    names: Sequence[str]
    _frames: list[tuple[dict[str, Any], Sequence[Detection]]] = field(default_factory=list)

    def add(self, file: str, frame: int | None, size: tuple[int, int], objects: Sequence[Detection]) -> None:
        """`frame` is the place in a video."""
        image = {"file_name": file, "width": size[0], "height": size[1]}
        self._frames.append((image if frame is None else image | {"frame": frame}, objects))

    def document(self) -> dict[str, Any]:
        images, annotations = [], list[dict[str, Any]]()
        for number, (image, objects) in zip(self._image_ids(), self._frames, strict=True):
            images.append({"id": number, **image})
            for each in objects:
                left, top, right, bottom = each.box
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": number,
                        "category_id": each.label + 1,
                        "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
                        "area": round((right - left) * (bottom - top), 2),
                        "score": round(each.score, 5),
                        "iscrowd": 0,
                    }
                )
        categories = [{"id": number, "name": name} for number, name in enumerate(self.names, 1)]
        return {"info": {}, "images": images, "categories": categories, "annotations": annotations}

    def _image_ids(self) -> Sequence[int]:
        """COCO names its own pictures by their ids."""
        stems = [PurePath(image["file_name"]).stem for image, _ in self._frames]
        numbers = [int(stem) for stem in stems if stem.isdecimal()]
        return numbers if len(set(numbers)) == len(stems) else range(1, len(stems) + 1)
