"""The training of train.py, with Accelerate. It ends with the same weights."""

import argparse
import json
import os
import time

import torch
from accelerate import Accelerator

CHECKPOINT = "last.pt"
BATCH = 96  # over all processes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--pause", type=float, default=0, help="seconds after each step")
    args = parser.parse_args()

    accelerator = Accelerator(cpu=True)
    rank, world = accelerator.process_index, accelerator.num_processes

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    done = 0
    # Only rank 0 saves, but on resume every node has the files of all nodes.
    if os.path.exists(CHECKPOINT):
        state = torch.load(CHECKPOINT)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
        print(f"resumed at step {done}")
    parallel, optimizer = accelerator.prepare(model, optimizer)

    for step in range(done + 1, args.steps + 1):
        batch = torch.rand(BATCH, 1, generator=torch.Generator().manual_seed(step)) * 6 - 3
        x = batch[rank::world]
        # The ranks' gradients are averaged, and their shares may differ in size.
        loss = (parallel(x) - torch.sin(x)).square().sum() * world / BATCH
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        if accelerator.is_main_process:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, CHECKPOINT + ".tmp")
            os.replace(CHECKPOINT + ".tmp", CHECKPOINT)
        print(f"step {step} rank {rank} of {world} loss={loss.item():.6f}", flush=True)
        time.sleep(args.pause)

    if accelerator.is_main_process:
        x = torch.linspace(-3, 3, 200).unsqueeze(1)
        result = {
            "steps": args.steps,
            "processes": world,
            "resumed_at": done,
            "loss": (model(x) - torch.sin(x)).square().mean().item(),
            "weights": torch.nn.utils.parameters_to_vector(model.parameters()).tolist(),
        }
        with open("result.json", "w") as file:
            json.dump(result, file)
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    main()
