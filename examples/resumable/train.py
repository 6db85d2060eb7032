"""A PyTorch training loop that ends with the same weights however often it is interrupted."""

import argparse
import os
import signal
import threading
import time

import torch

CHECKPOINT = "last.pt"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--save_seconds", type=float, default=5)
    args = parser.parse_args()

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    step = 0
    if os.path.exists(CHECKPOINT):
        state = torch.load(CHECKPOINT)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["rng"])
        step = state["step"]
        print(f"resumed at step {step}")

    def save() -> None:
        state = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "rng": torch.get_rng_state(),
            "step": step,
        }
        torch.save(state, CHECKPOINT + ".tmp")
        os.replace(CHECKPOINT + ".tmp", CHECKPOINT)

    # The handler may run in the middle of a step, so it only takes note.
    warned = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: warned.set())

    saved_at = time.monotonic()
    while step < args.steps and not warned.is_set():
        x = torch.rand(128, 1) * 6 - 3
        loss = torch.nn.functional.mse_loss(model(x), torch.sin(x))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if step % 2000 == 0:
            print(f"step {step} loss={loss.item():.8f}")
        if time.monotonic() - saved_at > args.save_seconds:
            save()
            saved_at = time.monotonic()
    save()
    print(f"saved at step {step}")


if __name__ == "__main__":
    main()
