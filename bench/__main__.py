"""Runs Tenon and llama.cpp in turn on the same model and threads, and prints how they compare."""

import argparse
import functools
import shlex
import sys
from pathlib import Path

from bench import arguments, large_model, peer_build, plot, speculation, tuning, vllm_cpu
from bench.embeddings import command as embeddings
from bench.peer import Peer
from bench.programs import BenchError, progress
from bench.report import Report, Row, Size, Speculation, Wait
from bench.tenon import Tenon
from bench.workloads import PEER_TYPES, PLAIN, TARGETS, WORKLOADS, Cost, Kind, Model, Subject

ROW_NAMES = [*TARGETS, "launch", "stall", "speculation", "embeddings"]
ARRIVING_PROMPT = 2000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROW_NAMES, default=ROW_NAMES, help="default: all")
    add("--types", nargs="+", choices=PEER_TYPES, default=list(PEER_TYPES), help="default: all")
    add("--repeats", type=arguments.positive, help="runs of each row on each engine (default: 5)")
    arguments.add_common(parser)
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    add("--plot", type=Path, metavar="FILE", help="also draw the ratios here, as SVG")
    add("--retune", action="store_true", help="search llama.cpp's settings again")
    add("--borrow-tuning", action="store_true", help="give untuned quantized rows the 16-bit settings")
    add(
        "--vllm",
        type=shlex.split,
        metavar="'PROGRAM [FLAG...]'",
        help="also run the 16-bit HTTP rows on vLLM",
    )
    add("--quick", action="store_true", help="only see that everything runs: tiny sizes, once, untuned")
    args = parser.parse_args()
    if args.quick and (args.check or args.retune or args.borrow_tuning):
        parser.error("--quick neither tunes nor checks targets")
    compared = [name for name in args.rows if TARGETS.get(name, {}).keys() & args.types]
    if not compared and (args.plot or TARGETS.keys() >= set(args.rows)):
        parser.error("none of --rows is compared with llama.cpp for these --types")
    if args.vllm and not (PLAIN in args.types and {"http", "shared"} & set(args.rows)):
        parser.error(f"--vllm needs the row http or shared, and the type {PLAIN}")
    args.repeats = args.repeats or (1 if args.quick else 5)
    return args


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._model = Model(args.model, arguments.find_model(args.model, args.build))
        # The rows that have no peer run for the first type alone.
        self._alone = self._tenon(self._model, args.types[0])
        limits = self._alone.machine_limits()
        self.report = Report(arguments.processor_name(), args.threads, args.model, args.quick, limits)
        self._contests: list[tuple[Row, Tenon, Peer]] = []
        for subject in Subject:
            self._plan_rows(subject)

        self._arriving = 64 if args.quick else ARRIVING_PROMPT
        titles = {
            "launch": "Launch to first token",
            "stall": f"Longest wait of a running stream while a {self._arriving:,}-token prompt arrives",
        }
        for name in (name for name in titles if name in args.rows):
            self.report.waits[name] = Wait(f"{titles[name]}, {args.types[0]}", every_run=name == "stall")
        if "speculation" in args.rows:
            self._tasks = speculation.make_tasks(tokens=8 if args.quick else speculation.TOKENS)
            self.report.speculation = [
                Speculation(target=task.target, title=f"{task.title}, {args.types[0]}")
                for task in self._tasks
            ]

    def _tenon(self, model: Model, weight_type: str) -> Tenon:
        return Tenon(self._args.build.resolve(), model, weight_type, self._args.threads)

    def _find(self, subject: Subject) -> Model:
        if subject in large_model.FOLDERS:
            return large_model.find(subject, tiny=self._args.quick)
        if subject == Subject.EXPERTS:
            name = arguments.EXPERTS_MODEL
            return Model(name, arguments.find_model(name, self._args.build))
        return self._model

    def _plan_rows(self, subject: Subject) -> None:
        args, report = self._args, self.report
        chosen = [work for work in WORKLOADS if work.name in args.rows and work.subject == subject]
        if not chosen:
            return
        model = self._find(subject)
        for weight_type in (each for each in PEER_TYPES if each in args.types):
            if not (works := [work for work in chosen if weight_type in TARGETS[work.name]]):
                continue
            report.peer = report.peer or self._describe_peer()
            tenon, peer = self._tenon(model, weight_type), Peer(model, args.threads)
            peer_bytes, weights = peer.size(PEER_TYPES[weight_type][0])
            size = Size(model.name, weight_type, tenon.weight_bytes() / weights, peer_bytes / weights)
            report.sizes.append(size)
            conditions = f"{arguments.processor_name()}; {args.threads} threads; {model.shape}"
            record = peer_build.CACHE / "tuning.json"
            tuner = tuning.Tuner(peer.tokens_per_second, record, conditions, args.retune, args.borrow_tuning)
            for work in works:
                if args.quick:
                    work = work.capped(streams=3, prompt=16, generate=4, shared=32)
                    settings, borrowed = tuning.untuned(work, weight_type), False
                else:
                    settings, borrowed = tuner.best_settings(work, weight_type)
                row = Row(
                    target=TARGETS[work.name][weight_type],
                    work=work,
                    weight_type=weight_type,
                    costs_per_token=[
                        model.shape.cost_per_token(work, each) for each in (size.tenon, size.peer)
                    ],
                    peer_settings=settings,
                    borrowed_settings=borrowed,
                )
                report.rows.append(row)
                self._contests.append((row, tenon, peer))

    def _describe_peer(self) -> str:
        features = " ".join(Peer(self._model, self._args.threads).features())
        return f"the llama.cpp of llama-cpp-python {peer_build.VERSION}, with {features}"

    def run_round(self, repeat: int) -> None:
        args, report = self._args, self.report
        tenon_first = repeat % 2 == 0
        for row, tenon, peer in self._contests:
            row.measure(
                functools.partial(tenon.tokens_per_second, row.work),
                functools.partial(peer.tokens_per_second, row.work, row.peer_settings),
                tenon_first,
            )
            progress(
                f"{repeat + 1}/{args.repeats} {row.work.title}, {row.weight_type}: "
                f"Tenon {row.tenon[-1]:.1f}, llama.cpp {row.peer[-1]:.1f} tok/s"
            )
            if args.vllm and row.work.kind == Kind.HTTP and row.weight_type == PLAIN:
                row.vllm.append(vllm_cpu.tokens_per_second(args.vllm, self._model, args.threads, row.work))
        if launch := report.waits.get("launch"):
            launch.seconds.append(self._alone.seconds_to_first_token())
        if stall := report.waits.get("stall"):
            stall.seconds.append(self._alone.longest_wait(self._arriving))
        if report.speculation:
            speculation.measure(self._alone, self._tasks, report.speculation, tenon_first)
        old, new = report.limits, self._alone.machine_limits()
        report.limits = Cost(max(old.flops, new.flops), max(old.bytes, new.bytes))


def compare_generation(args: argparse.Namespace) -> int:
    try:
        benchmark = Benchmark(args)
        report = benchmark.report
        for repeat in range(args.repeats):
            benchmark.run_round(repeat)
            # After every round, so that a run that is cut short leaves what it has measured.
            if args.json:
                args.json.write_text(report.to_json())
        print(report.to_markdown())
        if args.plot:
            args.plot.write_text(plot.draw([report.to_json()]))
    except (BenchError, OSError) as error:
        progress(f"error: {error}")
        return 2
    return 1 if args.check and not report.meets_targets else 0


def main() -> int:
    args = parse_arguments()
    status = 0 if args.rows == ["embeddings"] else compare_generation(args)
    if "embeddings" in args.rows:
        shared = [f"--{name}={getattr(args, name)}" for name in ("threads", "build", "repeats")]
        shared += [f"--{name}" for name in ("check", "quick") if getattr(args, name)]
        status = max(status, embeddings.main(shared))
    return status


if __name__ == "__main__":
    sys.exit(main())
