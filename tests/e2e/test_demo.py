import json
import pickle
import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"


def test_the_demo_trains_four_classifiers_and_leaves_their_checkpoints(grid):
    from sklearn.datasets import load_digits

    shutil.copytree(EXAMPLE, grid.project / "examples" / "digits")
    run = grid.run("examples/digits/train.py", "--lr", "[0.1, 0.01]", "--hidden", "[32, 64]")
    assert run["counts"]["succeeded"] == 4 and run["name"].startswith("digits-")
    assert "epoch=30 val_loss=" in grid.logs(run["experiments"][0]["name"])

    grid("artifacts", run["name"])
    images, labels = load_digits(return_X_y=True)
    for one in run["experiments"]:
        folder = grid.project / "grid_artifacts" / run["name"] / one["name"]
        assert json.loads((folder / "scores.json").read_text())["val_acc"] > 0.9
        model = pickle.loads((folder / "checkpoints" / "best.pkl").read_bytes())
        assert model.learning_rate_init == float(one["params"]["lr"])
        assert model.hidden_layer_sizes == (int(one["params"]["hidden"]),)
        assert model.score(images / 16, labels) > 0.9
