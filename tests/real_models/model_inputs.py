"""Seeded inputs for the real models."""

import numpy as np


def picture(seed, height, width):
    """Colored rectangles under a little noise, in [0, 1], with channels first."""
    random = np.random.default_rng(seed)
    image = np.ones((3, height, width)) * random.random((3, 1, 1))
    for _ in range(random.integers(10, 60)):
        (top, left), (down, across) = random.integers((height, width)), random.integers(8, 48, 2)
        image[:, top : top + down, left : left + across] = random.random((3, 1, 1))
    return (0.9 * image + 0.1 * random.random(image.shape)).astype(np.float32)


def pictures(batch, height, width):
    return 4 * np.stack([picture(seed + height, height, width) for seed in range(batch)]) - 2


def sentences(*lengths):
    """WordPiece tokens, padded on the right."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    tokens = np.random.default_rng(lengths).integers(2000, 20000, mask.shape) * mask
    tokens[:, 0] = 101
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def phonemes(seed, length, slowness=1.0):
    """Piper's input: letters between blanks, and no noise."""
    tokens = np.random.default_rng(seed).integers(14, 39, (1, length))
    tokens[:, 1::2], tokens[:, 0], tokens[:, -1] = 0, 1, 2
    scales = np.array([0, slowness, 0], np.float32)
    return {"input": tokens, "input_lengths": np.array([length]), "scales": scales}


def padded_pictures(batch, height, width):
    """DETR's input. Each further picture of a batch is narrower."""
    mask = np.ones((batch, height, width), np.int64)
    for row in range(1, batch):
        mask[row, :, -32 * row :] = 0
    return {"pixel_values": pictures(batch, height, width) * mask[:, None].astype("f"), "pixel_mask": mask}


def decoding_step(tokens, cache):
    batch, length = tokens.shape
    past = cache[0].shape[2]
    positions = np.tile(np.arange(past, past + length), (batch, 1))
    return [tokens, np.ones((batch, past + length), np.int64), positions, *cache]
