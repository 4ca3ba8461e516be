"""Train the eye finder, starting from the shipped locator. Needs the `train` extra.

    python scripts/train_eye_finder.py MODEL FOLDER...

Give infrared folders, and at least one of fundus photographs, which it learns to leave to the locator.
"""

import argparse
import tempfile
from pathlib import Path

import torch

from ocupipe import model_folder
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.infrared.finder import MODEL_METHOD
from ocupipe_plugins.infrared.finder.inference import PixelClass
from ocupipe_plugins.infrared.finder.task import FinderTask
from ocupipe_plugins.networks import SHIPPED, segmenter_training
from ocupipe_plugins.networks.architecture import Segmenter
from ocupipe_plugins.networks.runtime import NETWORK_FILE

_HOLD_OUT, _RATE = 0.1, 0.002


def widened_locator() -> Segmenter:
    """The locator, with its class for an iris copied into each of the finder's."""
    network = segmenter_training.load_network(SHIPPED / "auto" / NETWORK_FILE)
    wider = torch.nn.Conv2d(network.classify.in_channels, len(PixelClass), 1)
    rows = [0 if kind == PixelClass.NOTHING else 2 for kind in PixelClass]
    wider.load_state_dict({name: values[rows] for name, values in network.classify.state_dict().items()})
    network.classify, network.faults = wider, None
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="the folder to write")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    sets = [read_labelled(folder, "train").part(_HOLD_OUT, held_out=False) for folder in options.folders]
    with tempfile.TemporaryDirectory() as scratch:
        start, checkpoint = Path(scratch, NETWORK_FILE), Path(scratch, "checkpoint")
        segmenter_training.export(widened_locator(), start)
        network = segmenter_training.fit(FinderTask(sets), options.steps, _RATE, options.seed, start, checkpoint)
    options.model.mkdir(parents=True, exist_ok=True)
    segmenter_training.export(network, options.model / NETWORK_FILE)
    facts = {"sets": [[labelled.name, len(labelled.examples)] for labelled in sets], "hold_out": _HOLD_OUT}
    facts |= {"seed": options.seed, "steps": options.steps, "started_from": model_folder.digest(SHIPPED / "auto")}
    model_folder.write_manifest(options.model, MODEL_METHOD, {}, facts)


if __name__ == "__main__":
    main()
