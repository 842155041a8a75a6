"""The questions that matter most, from one server: are the bits right, and how fast is it?"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench import http_load
from bench.gpu import scan
from bench.gpu.setting import Setting, print_table, say
from bench.programs import Server, get_json, post_json, serving
from bench.workloads import Kind, Workload

COMPARED_STREAMS = 24


def _keeps_its_bits(setting: Setting, server: Server) -> bool:
    """Whether prompts of many lengths get the same log-probabilities together as one at a time."""
    work = setting.workload("bits", Kind.HTTP, COMPARED_STREAMS, prompt=1500, generate=8)
    prompts = http_load.make_prompts(work.streams, work.prompt, setting.shape.vocabulary, seed=1)

    def scores(index: int) -> Any:
        fields = {"max_tokens": work.generate, "ignore_eos": True, "seed": index, "top_p": 0.9, "logprobs": 2}
        prompt = prompts[index][: 1 + work.prompt * index // work.streams]
        return post_json(server, "/v1/completions", prompt=prompt, **fields)["choices"][0]["logprobs"]

    with ThreadPoolExecutor(work.streams) as pool:
        same = list(pool.map(scores, range(work.streams))) == [scores(i) for i in range(work.streams)]
    say(f"{work.streams} requests get {'the same' if same else '**other**'} bits together as one at a time.")
    return same


def _speed(setting: Setting, server: Server, work: Workload) -> str:
    prompts = http_load.make_prompts(work.streams, work.prompt, setting.shape.vocabulary, seed=0)
    return f"{work.counted_tokens / http_load.complete(server, prompts, work.generate):,.0f}"


def measure(setting: Setting) -> bool:
    with serving([*setting.serve_command(), *scan.UNHURRIED, "--no-enable-prefix-caching"]) as server:
        (report,) = get_json(server.port, "/plan")["kernels"]
        passed = scan.judge(report) & _keeps_its_bits(setting, server)
        works = [
            setting.workload("one", Kind.HTTP, streams=1, prompt=32, generate=512),
            setting.workload("many", Kind.HTTP, streams=256, prompt=128, generate=128),
            setting.workload("prefill", Kind.PREFILL, streams=16, prompt=setting.step_rows, generate=1),
        ]
        print_table(["Work", "tok/s"], ([work.title, _speed(setting, server, work)] for work in works))
    return passed
