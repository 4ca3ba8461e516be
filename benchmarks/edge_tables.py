"""The iris paper's Tables 1 and 2: average precision within a set and across sets.

Each forest learns from one set's train split. Every image is scored, whether or not an eye can be fitted to its edges.
"""

from common import catalogue, data_parser, print_header, print_row  # isort: skip

from ocupipe import LabelledSet, Photo, Weights
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.infrared import edge_method
from ocupipe_plugins.infrared.methods import IrisEdges
from ocupipe_plugins.infrared.scoring import InfraredScorer

SETS = ("casia-interval", "iitd")
COLUMNS = ("pupil_ap", "limbus_ap", "pupil_and_limbus_ap", "eyelid_ap", "edge_ap")


def precisions(method: IrisEdges, weights: Weights, test: LabelledSet, every: int) -> list[float | None]:
    scorer, stages = InfraredScorer(), method.with_weights(weights)
    for example in test.examples[::every]:
        pixels, truth = example.load()
        window, _, maps = stages.detect(Photo(pixels))
        scorer.add_edges(truth, stages.in_image(maps, window, truth.shape))
    figures = scorer.figures()
    return [figures.get(name) for name in COLUMNS]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--trees", type=int, default=4)
    parser.add_argument("--patches", type=int, default=60_000)
    parser.add_argument("--every", type=int, default=2, help="score every Nth test image")
    options = parser.parse_args()
    forest = {
        "extends": "ir-forest",
        "edges": {"use": "structured-forest", "trees": options.trees, "patches_per_tree": options.patches},
    }
    pipelines = catalogue(
        canny={"extends": "ir-forest", "edges": "canny", "thin_edges": False},
        intensity=forest | {"channels": ["intensity"]},
        all=forest,
    )
    tests = [read_labelled(options.data / "ir" / name, "test") for name in SETS]
    print_header("Detector", "Trained on", "Tested on", *COLUMNS)
    for test in tests:
        print_row(["canny", None, test.name, *precisions(pipelines.get("canny").method, {}, test, options.every)])
    for name in SETS:
        views = edge_method.training_views([read_labelled(options.data / "ir" / name, "train")], seed=0)
        for channels in ("intensity", "all"):
            method = pipelines.get(channels).method
            weights = method.edges.fit(views, method.channels, 0)
            for test in tests:
                print_row([channels, name, test.name, *precisions(method, weights, test, options.every)])


if __name__ == "__main__":
    main()
