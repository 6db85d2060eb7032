"""Train a small neural network on scikit-learn's handwritten digits."""

import argparse
import json
import pickle
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--data", type=Path, metavar="DIR", help="what write_images.py wrote")
    args = parser.parse_args()

    images, labels = read_images(args.data) if args.data else load_digits(return_X_y=True)
    train_x, val_x, train_y, val_y = train_test_split(
        images / 16, labels, test_size=0.25, stratify=labels, random_state=0
    )
    model = MLPClassifier((args.hidden,), learning_rate_init=args.lr, random_state=0)
    Path("checkpoints").mkdir(exist_ok=True)
    best = float("inf")
    for epoch in range(1, args.epochs + 1):
        model.partial_fit(train_x, train_y, classes=range(10))
        loss, accuracy = log_loss(val_y, model.predict_proba(val_x)), model.score(val_x, val_y)
        print(f"epoch={epoch} val_loss={loss:.4f} val_acc={accuracy:.4f}")
        if loss < best:
            best = loss
            Path("checkpoints/best.pkl").write_bytes(pickle.dumps(model))
            scores = {"epoch": epoch, "val_loss": loss, "val_acc": accuracy}
            Path("scores.json").write_text(json.dumps(scores) + "\n")


def read_images(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    files = sorted(folder.glob("[0-9]/*.pgm"), key=lambda file: file.name)
    if not files:
        raise SystemExit(f"{folder} holds no images. write_images.py makes them.")
    print(f"Reading {len(files)} images from {folder}")
    pixels = [list(file.read_bytes()[-8 * 8 :]) for file in files]
    return np.array(pixels, dtype=float), np.array([int(file.parent.name) for file in files])


if __name__ == "__main__":
    main()
