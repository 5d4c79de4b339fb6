"""Feeds a rig with the labels of a pretrained detector, and prints the objects and the traversable regions.

pip install transformers timm pillow
python3 label_objects.py LEFT_DIRECTORY RIGHT_DIRECTORY --calibration left.yaml right.yaml
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForObjectDetection

from dense_perception import Calibration, LabelImage, Rig

DYNAMIC_CLASSES = {"person", "bicycle", "car", "motorcycle", "bus", "truck", "dog", "cat"}
MIN_SCORE = 0.9
DETECTION_STRIDE = 3  # frames between two detections, and so the labels' delay
RGB_MEAN, RGB_SIGMA = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@torch.inference_mode()
def detect_labels(model: torch.nn.Module, image: np.ndarray, stamp: float) -> LabelImage:
    """Paint each box with its class. DETR's classes start at one, and its last one is "no object"."""
    output = model(torch.from_numpy((image / np.float32(255) - RGB_MEAN) / RGB_SIGMA).permute(2, 0, 1)[None])
    scores, classes = output.logits[0].softmax(1)[:, :-1].max(1)
    boxes = output.pred_boxes[0].numpy() * np.tile(image.shape[1::-1], 2)  # centre and size
    labels = np.zeros(image.shape[:2], np.int32)
    for index in np.argsort(-boxes[:, 2:].prod(1)):  # a small box stays visible within a large one
        if scores[index] > MIN_SCORE:
            (left, top), (right, bottom) = (
                (boxes[index, :2] + np.outer([-0.5, 0.5], boxes[index, 2:])).clip(0).astype(int)
            )
            labels[top:bottom, left:right] = classes[index]
    return LabelImage(labels, stamp)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs=2, help="of the left and the right images")
    parser.add_argument("--calibration", nargs="+", required=True)
    parser.add_argument("--rate", type=float, default=10, help="of the images, in Hz")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="a DETR model's name or directory")
    options = parser.parse_args()

    # Safetensors files hold no code.
    model = AutoModelForObjectDetection.from_pretrained(options.model, use_safetensors=True, trust_remote_code=False)
    dynamic_labels = [label for label, name in model.config.id2label.items() if name in DYNAMIC_CLASSES]
    calibration, detection = Calibration.load(*options.calibration), None
    rig = Rig(calibration, preset="fast", dynamic_labels=dynamic_labels, untraversable_labels=dynamic_labels)
    with ThreadPoolExecutor(1) as executor:
        for index, paths in enumerate(zip(*(sorted(path.iterdir()) for path in options.directories), strict=True)):
            (left, right), stamp, labels = (
                (np.array(Image.open(path).convert("RGB")) for path in paths),
                index / options.rate,
                None,
            )
            if index % DETECTION_STRIDE == 0:
                labels = detection.result() if detection else None
                detection = executor.submit(detect_labels, model, left, stamp)
            scene = rig.step(left, right, stamp, ["objects", "regions"], labels=labels)
            print(f"{stamp:.1f} s: {scene.regions['traversable'].sum():.0f} traversable regions", *scene.warnings)
            for track in scene.objects or []:
                name = model.config.id2label[track.label] if track.label else "unlabelled"
                print(f"  {name} {track.id} at {track.position.round(1)} m, {track.filtered_velocity.round(1)} m/s")


if __name__ == "__main__":
    main()
