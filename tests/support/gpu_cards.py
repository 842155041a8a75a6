"""The cards, real or emulated, that tests/gpu serves on. It needs only the standard library."""

import dataclasses
import json
import os
import re
import urllib.error
import urllib.request
from pathlib import Path

from support import server, visible_gpus
from support.command import output_of, tenon
from support.paths import BUILD

# Each card has room for the reserves of two ranks.
EMULATED_MACHINE = {"TENON_EMULATED_DEVICES": 3, "TENON_EMULATED_MEMORY": 2**31}
TUNING_FLAG = "--kernel-tuning-seconds"
BOUNDARY = "a-line-that-no-clip-holds"
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 100,
    "hidden_size": 48,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 256,
    "torch_dtype": "bfloat16",
}


class PlainServer(server.Server):
    """Speaks HTTP without httpx."""

    def send(self, path, body=None, content_type="application/json"):
        request = urllib.request.Request(self.url + path, body, {"Content-Type": content_type})
        without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with without_proxies.open(request, timeout=server.TIMEOUT) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{error.code}: {error.read()}\n{self.log}") from None

    def get(self, path):
        return self.send(path)

    def post(self, path, **body):
        return self.send(path, json.dumps(body).encode())

    def upload(self, path, file, **fields):
        parts = [(f'name="{name}"', str(value).encode()) for name, value in fields.items()]
        parts.append(('name="file"; filename="clip.wav"', file))
        body = b"".join(
            f"--{BOUNDARY}\r\nContent-Disposition: form-data; {names}\r\n\r\n".encode() + value + b"\r\n"
            for names, value in parts
        )
        return self.send(
            path, body + f"--{BOUNDARY}--\r\n".encode(), f"multipart/form-data; boundary={BOUNDARY}"
        )


@dataclasses.dataclass(frozen=True)
class Cards:
    """A program, and the variables that decide which cards it sees."""

    program: Path
    variables: dict

    @property
    def is_emulated(self):
        return "TENON_EMULATED_DEVICES" in self.variables

    def where(self, **variables):
        return Cards(self.program, self.variables | variables)

    def run(self, *arguments):
        return tenon(*arguments, program=self.program, env=server.environment_with(self.variables))

    def serve(self, model, *flags):
        """Tuning would take all of its time at every emulated start, so there `flags` must ask for it."""
        if self.is_emulated and TUNING_FLAG not in flags:
            flags = (*flags, TUNING_FLAG, 0)
        return server.serve(model, *flags, kind=PlainServer, program=self.program, env=self.variables)

    def listed(self):
        """The lines of `tenon collect-env` about GPUs."""
        section = re.search(r"\nGPUs\n(.*?)\n\n", output_of(self.run("collect-env")), re.DOTALL)
        return [line.strip() for line in section[1].splitlines()]


class Bank:
    """Cards that must be there, and what they can do."""

    def __init__(self, cards):
        lines = cards.listed()
        self.cards = cards
        self.names = [line.split(",")[0] for line in lines]
        assert all(re.fullmatch(r"(cuda|rocm):\d+", name) for name in self.names), lines
        self.has_fp8 = all(
            (found := re.search(r", sm_(\d+),", line)) and int(found[1]) >= 89 for line in lines
        )
        self.has_bf16 = not any(", sm_75," in line for line in lines)

    def serve(self, model, *flags, tp=1, pp=1, dp=1, encoders=0):
        """Deals the ranks out to the cards in turn, the encoder's own last."""
        names = [self.names[rank % len(self.names)] for rank in range(tp * pp * dp + encoders)]
        placement = ["-tp", tp, "-pp", pp, "-dp", dp, "--devices", ",".join(names[: tp * pp * dp])]
        if encoders:
            placement += ["--mm-encoder-devices", ",".join(names[tp * pp * dp :])]
        return self.cards.serve(model, *placement, *flags)


def dummy_llama(folder, **changes):
    """The folder and the flags of a tiny model with dummy weights."""
    (folder / "config.json").write_text(json.dumps(LLAMA | changes))
    small = ["--max-num-seqs", 4, "--max-num-batched-tokens", 64, "--threads", 1]
    return [folder, "--load-format", "dummy", "--skip-tokenizer-init", *small]


def real():
    """None unless TENON_GPU_PROGRAM is set."""
    program = os.environ.get("TENON_GPU_PROGRAM")
    return Cards(Path(program).absolute(), visible_gpus.AT_START) if program else None


def emulated(capability):
    variables = dict.fromkeys(visible_gpus.AT_START) | EMULATED_MACHINE
    return Cards(BUILD / "tests" / f"sm_{capability}" / "tenon", variables)
