"""Pictures in 256 colours, for small PNGs and for GIFs."""

import numpy as np
from PIL import Image

from nnopt._base.checks import Array


def _codes(picture: Image.Image) -> Array:
    codes: Array = np.asarray(picture.convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
    return codes


def _channels(codes: Array) -> Array:
    return np.asarray((codes[:, None] >> np.array([0, 8, 16])) & 255, np.float32)


class Indexer:
    """Calling it puts a picture into the colours that suit `sample`.

    Pillow's own choice either tints the pale bands or dulls the thin lines. Here the commonest
    colours stay exact, and the rest are spread over all that occur.
    """

    def __init__(self, sample: Image.Image) -> None:
        codes, counts = np.unique(_codes(sample), return_counts=True)
        common = _channels(codes[np.argsort(-counts, kind="stable")[:96]])
        spread = sample.convert("RGB").quantize(159, Image.Quantize.MAXCOVERAGE).getpalette()
        self._palette = np.concatenate([common, np.reshape(spread or [], (-1, 3))[:159]])
        self._places = np.zeros(1 << 24, np.uint8)  # one more than the index, once it is known

    def __call__(self, picture: Image.Image) -> Image.Image:
        codes, palette = _codes(picture), self._palette
        new = np.unique(codes[self._places[codes] == 0])
        for block in np.array_split(new, 1 + len(new) // 4096):
            distances = (palette**2).sum(axis=1) - 2 * _channels(block) @ palette.T
            self._places[block] = 1 + distances.argmin(axis=1)
        indexed = Image.fromarray(self._places[codes] - 1)
        indexed.putpalette(palette.astype(np.uint8).tobytes())
        return indexed
