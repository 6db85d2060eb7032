"""Trains a network with one hidden layer on digits.npz, and prints each epoch's validation loss."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

EPOCHS, HIDDEN, BATCH = 27, 128, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--lr", "--decay", "--dropout"):
        parser.add_argument(name, type=float, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pad", type=float, default=0, help="least CPU seconds for an epoch")
    args = parser.parse_args()
    began = time.process_time()
    losses = train(Path("digits.npz"), args.seed, args.lr, args.decay, args.dropout)
    for epoch, loss in enumerate(losses, 1):
        while time.process_time() - began < args.pad:
            pass
        print(f"epoch={epoch} val_loss={loss:.6f}")
        began = time.process_time()


def train(data: Path, seed: int, lr: float, decay: float, dropout: float) -> Iterator[float]:
    """Adam, with an L2 penalty. Yields the validation loss after each epoch."""
    with np.load(data) as arrays:
        x, y, val_x, val_y = (arrays[name] for name in ("x", "y", "val_x", "val_y"))
    chance = np.random.default_rng(seed)
    shapes = ((64, HIDDEN), (1, HIDDEN), (HIDDEN, 10), (1, 10))
    weights = [chance.normal(0, (2 / rows) ** 0.5 * (rows > 1), (rows, n)) for rows, n in shapes]
    w1, b1, w2, b2 = weights
    means, squares = ([np.zeros(shape) for shape in shapes] for _ in range(2))
    step = 0
    for _ in range(EPOCHS):
        for batch in np.array_split(chance.permutation(len(x)), len(x) // BATCH):
            step += 1
            inner = x[batch] @ w1 + b1
            gate = (inner > 0) * (chance.random(inner.shape) >= dropout) / (1 - dropout)
            hidden = inner * gate
            error = np.exp(log_softmax(hidden @ w2 + b2))
            error[np.arange(len(batch)), y[batch]] -= 1
            error /= len(batch)
            back = error @ w2.T * gate
            slopes = (x[batch].T @ back, back.sum(0), hidden.T @ error, error.sum(0))
            rate = lr * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            for weight, slope, mean, square in zip(weights, slopes, means, squares, strict=True):
                slope = slope + decay * weight
                mean += 0.1 * (slope - mean)
                square += 0.001 * (slope * slope - square)
                weight -= rate * mean / (np.sqrt(square) + 1e-8)
        guesses = log_softmax(np.maximum(val_x @ w1 + b1, 0) @ w2 + b2)
        yield float(-guesses[np.arange(len(val_y)), val_y].mean())


def log_softmax(scores: np.ndarray) -> np.ndarray:
    scores = scores - scores.max(1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(1, keepdims=True))


if __name__ == "__main__":
    main()
