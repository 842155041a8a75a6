"""The closest contest of `bench.embeddings`: bfloat16 against OpenVINO."""

from bench.embeddings import command
from bench.wide.contest import Row, Setup
from bench.wide.results import Result

OURS, PEER = "Tenon, Python", "OpenVINO"


def embeddings(setup: Setup) -> list[Result]:
    words = [f"--{name}={getattr(setup, name)}" for name in ("threads", "build", "repeats")]
    words += [
        "--types=bfloat16",
        "--texts=1000",
        "--engines",
        OURS,
        PEER,
        *(["--quick"] if setup.quick else []),
    ]
    results = []
    for each in command.compare(command.parse_arguments(words)):
        title, best = f"all-MiniLM-L6-v2: embedding {each.title.lower()}", each.setups[PEER]
        settings = f"batches of {best.batch}, {best.streams} at a time"
        unit = "s" if each.is_batched else "ms"
        results.append(Result(title, unit, "`LLM`", PEER, settings, each.seconds[OURS], each.seconds[PEER]))
    return results


ROWS: dict[str, Row] = {"embeddings": embeddings}
