#!/usr/bin/env python3
"""What quantizing costs trained models on labelled data, at default settings, as a Markdown table.

DATA holds any of these:
  images/             the JPEGs of github.com/EliSchwartz/imagenet-sample-images, one for each ImageNet class
  dev.tsv, test.tsv   data/SST2 of github.com/clairett/pytorch-sentiment-classification

Every eighth image, or 128 sentences of test.tsv, calibrate. The other images, or dev.tsv, are scored.
Exported models and prepared inputs are kept in DATA.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import outpace

Feed = dict[str, Any]
CALIBRATED, BATCH, TOKENS = 128, 8, 64


class Task(NamedTuple):
    module: Any
    calibration: Feed
    scored: Feed
    labels: Any


class Logits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs).logits


def image_task(module: Any, prepare: Callable[[Any], Any], folder: Path) -> Task:
    from PIL import Image

    paths = sorted((folder / "images").glob("n*.JPEG"))  # which is the order of ImageNet's classes
    images = np.stack([prepare(Image.open(path).convert("RGB")) for path in paths])
    calibrates = np.arange(len(paths)) % 8 == 0
    return Task(
        module, {"image": images[calibrates]}, {"image": images[~calibrates]}, np.flatnonzero(~calibrates)
    )


def resnet(name: str, folder: Path) -> Task:
    import timm

    module = timm.create_model(f"hf-hub:{name}", pretrained=True)
    return image_task(
        module, timm.data.create_transform(**timm.data.resolve_model_data_config(module)), folder
    )


def vit(name: str, folder: Path) -> Task:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    module = Logits(transformers.AutoModelForImageClassification.from_pretrained(name))
    return image_task(module, lambda image: np.asarray(processor(image).pixel_values[0]), folder)


def sentiment(name: str, folder: Path) -> Task:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    test, dev = (
        [line.split("\t") for line in (folder / file).read_text().splitlines()]
        for file in ("test.tsv", "dev.tsv")
    )

    def tokens(rows: list[list[str]]) -> Feed:
        texts = [text for text, _ in rows]
        encoded = tokenizer(
            texts, padding="max_length", max_length=TOKENS, truncation=True, return_tensors="np"
        )
        return {key: encoded[key] for key in ("input_ids", "attention_mask")}

    module = Logits(transformers.AutoModelForSequenceClassification.from_pretrained(name))
    return Task(module, tokens(test[:CALIBRATED]), tokens(dev), np.array([int(label) for _, label in dev]))


TASKS = {
    "timm/resnet50.a1_in1k": resnet,
    "google/vit-base-patch16-224": vit,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": sentiment,
}


def batches(feed: Feed) -> list[Feed]:
    count = len(next(iter(feed.values())))
    return [
        {key: array[first : first + BATCH] for key, array in feed.items()} for first in range(0, count, BATCH)
    ]


def answers(engine: outpace.Engine, feed: Feed) -> Any:
    return np.concatenate([engine(**batch)[0].argmax(1) for batch in batches(feed)])


def prepared(name: str, data: Path, device: str) -> Path:
    """A folder with the model, its inputs, their labels and float32's answers."""
    folder = data / name.partition("/")[2]
    if not (folder / "answers.npz").exists():
        folder.mkdir(exist_ok=True)
        task, model = TASKS[name](name, data), folder / "model.onnx"
        example = {key: torch.from_numpy(array[:2]) for key, array in task.scored.items()}
        torch.onnx.export(
            task.module.eval(),
            tuple(example.values()),
            model,
            input_names=list(example),
            dynamic_axes={key: {0: "batch"} for key in example},
            opset_version=20,
            dynamo=False,
        )
        np.savez(folder / "calibration.npz", **task.calibration)
        np.savez(folder / "scored.npz", **task.scored)
        wide = answers(outpace.compile(model, device=device, precision="fp32"), task.scored)
        np.savez(folder / "answers.npz", labels=task.labels, wide=wide)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", nargs="*", default=["int8"])
    parser.add_argument("--only", default="", help="a part of a model's name")
    options = parser.parse_args()
    print(
        "| Model | Precision | Top-1 in float32 | Quantized | Agreement | Build, s |"
        + "\n|---"
        + "|---" * 5
        + "|"
    )
    for name in filter(lambda name: options.only in name, TASKS):
        folder = prepared(name, options.data, options.device)
        known, samples = np.load(folder / "answers.npz"), batches(dict(np.load(folder / "calibration.npz")))
        for precision in options.precision:
            start = time.perf_counter()
            engine = outpace.compile(
                folder / "model.onnx", device=options.device, precision=precision, samples=samples
            )
            seconds = time.perf_counter() - start
            given, wide, labels = (
                answers(engine, dict(np.load(folder / "scored.npz"))),
                known["wide"],
                known["labels"],
            )
            shares = " | ".join(
                f"{same.mean():.1%}" for same in (wide == labels, given == labels, given == wide)
            )
            print(f"| {name} | {precision} | {shares} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
