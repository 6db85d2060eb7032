"""Write scikit-learn's handwritten digits as one image each: DIR/LABEL/NUMBER.pgm."""

import argparse
from pathlib import Path

from sklearn.datasets import load_digits

_HEADER = b"P5 8 8 16\n"  # a binary greymap of 8 by 8 pixels, from 0 to 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    folder = parser.parse_args().folder

    images, labels = load_digits(return_X_y=True)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        file = folder / str(label) / f"{number:04}.pgm"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_HEADER + image.astype("uint8").tobytes())
    print(f"Wrote {len(images)} images.")


if __name__ == "__main__":
    main()
