"""What the arguments of `tenon serve` mean, read through a probe that loads no model."""

import random
import re
from decimal import Decimal

import pytest
from support.command import output_of, tenon
from support.flags import changes, interpret, interpret_all, table
from support.paths import ROOT

COMPACT = "guided_decoding_disable_any_whitespace"


def gib(number):
    return int(Decimal(number) * 2**30)


T4 = {"device": "cuda", "device_memory": [gib("14.58")], "device_bf16": False, "device_fp8": False}


def honoured():
    return [flag for flag in table() if flag["honoured"]]


# For each honoured flag, a value, and what the option of the same name then holds.
EXAMPLES = {
    "model": ("acme/other", "acme/other"),
    "revision": ("refs/pr/1", "refs/pr/1"),
    "download-dir": ("/data/my_models", "/data/my_models"),
    "tokenizer": ("acme/words", "acme/words"),
    "tokenizer-revision": ("v2", "v2"),
    "skip-tokenizer-init": (None, True),
    "load-format": ("dummy", "dummy"),
    "dtype": ("half", "float16"),
    "max-model-len": ("8K", 8192),
    "hf-overrides": ('{"a_b": "c=d"}', {"a_b": "c=d"}),
    "served-model-name": ("my_name", ["my_name"]),
    "chat-template": ("{{ messages }}", "{{ messages }}"),
    "response-role": ("bot", "bot"),
    "generation-config": ("vllm", "vllm"),
    "override-generation-config": ('{"top_k": 1}', '{"top_k": 1}'),
    "seed": ("18446744073709551615", 2**64 - 1),
    "max-logprobs": ("-1", -1),
    "enable-prompt-tokens-details": (None, True),
    "return-tokens-as-token-ids": (None, True),
    "enable-lora": (None, True),
    "lora-modules": ("sql=./a=b", {"sql": "./a=b"}),
    "max-loras": ("4", 4),
    "max-lora-rank": ("24", 24),
    "max-cpu-loras": ("9", 9),
    "lora-dtype": ("half", "float16"),
    "allow-runtime-lora-updating": (None, True),
    "host": ("::1", "::1"),
    "port": ("0", 0),
    "max-body-bytes": ("1MB", 10**6),
    "idle-timeout": ("5", 5),
    "kv-cache-memory-bytes": ("5G", 5 << 30),
    "num-gpu-blocks-override": ("12", 12),
    "gpu-memory-utilization": (".5", 0.5),
    "block-size": ("32", 32),
    "kv-cache-dtype": ("fp8_e4m3", "fp8"),
    "quantization": ("int4", "int4"),
    "speculative-config": ('{"method": "ngram"}', {"tokens": 5, "lookup": [2, 4]}),
    "no-enable-prefix-caching": (None, False),
    "max-num-seqs": ("4", 4),
    "max-num-batched-tokens": ("2k", 2000),
    "no-enable-chunked-prefill": (None, False),
    "scheduling-policy": ("priority", "priority"),
    "threads": ("3", 3),
    "tensor-parallel-size": ("7", 7),
    "pipeline-parallel-size": ("3", 3),
    "data-parallel-size": ("3", 3),
    "device": ("rocm", "rocm"),
    "device-memory": ("1.5GiB,2G", [3 << 29, 2 << 30]),
    "no-device-bf16": (None, False),
    "no-device-fp8": (None, False),
    "device-nvlink": (None, True),
    "enable-sleep-mode": (None, True),
    "server-dev-mode": (None, True),
    "logprobs-mode": ("processed_logits", "processed_logits"),
    "hf-token": ("hf_abc", "hf_abc"),
    "ignore-patterns": ("original/**/*", ["original/**/*"]),
    "enable-force-include-usage": (None, True),
    "default-chat-template-kwargs": ('{"enable_thinking": false}', '{"enable_thinking": false}'),
    "chat-template-content-format": ("string", "string"),
    "enforce-eager": (None, True),
    "kernel-tuning-seconds": ("0.25", 0.25),
    "host-pool-bytes": ("64MiB", 64 << 20),
    "limit-mm-per-prompt": ("image=2,audio=1", {"image": 2, "audio": 1}),
    "mm-processor-kwargs": ('{"do_resize": false}', '{"do_resize": false}'),
    "media-io-kwargs": ('{"video": {"fps": 1}}', '{"video": {"fps": 1}}'),
    "mm-encoder-tp-mode": ("data", "data"),
    "mm-encoder-devices": ("cuda:2,rocm:10,cpu", [["cuda", 2], ["rocm", 10], ["cpu", 0]]),
    "mm-encoder-cache-pieces": ("3", 3),
    "media-pool-bytes": ("1G", 1 << 30),
    "max-media-bytes": ("5MB", 5 * 10**6),
    "allowed-local-media-path": (str(ROOT), str(ROOT)),
    "allowed-media-domains": ("example.com", ["example.com"]),
    "media-fetch-timeout": ("4", 4),
    "tool-call-parser": ("hermes", "hermes"),
    "reasoning-parser": ("qwen3", "qwen3"),
    "guided-decoding-disable-any-whitespace": (None, True),
    "uds": ("/run/tenon.sock", "/run/tenon.sock"),
    "root-path": ("llm/a/", "/llm/a"),
    "max-connections": ("9", 9),
    "max-queued-requests": ("8", 8),
    "shutdown-timeout": ("0", 0),
    "stall-timeout": ("0.5", 0.5),
    "distributed-timeout": ("7.5", 7.5),
    "distributed-executor-backend": ("ray", "ray"),
    "hosts": ("a,b,b", ["a", "b", "b"]),
    "disable-fastapi-docs": (None, True),
    "api-key": ("k_1", ["k_1"]),
    "ssl-certfile": ("c.pem", "c.pem"),
    "ssl-keyfile": ("k.pem", "k.pem"),
    "ssl-ca-certs": ("a.pem", "a.pem"),
    "ssl-cert-reqs": ("2", 2),
    "allowed-hosts": ('["llm.example"]', ["llm.example"]),
    "trust-request-special-tokens": (None, True),
    "allowed-origins": ('["https://a.example", "null"]', ["https://a.example", "null"]),
    "allowed-methods": ("GET,POST", ["GET", "POST"]),
    "allowed-headers": ("[]", []),
    "allow-credentials": (None, True),
    "log-level": ("WARNING", "warning"),
    "log-format": ("json", "json"),
    "disable-log-stats": (None, True),
    "no-enable-log-requests": (None, False),
    "otlp-traces-endpoint": ("http://localhost:4318", "http://localhost:4318"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_flag_sets_its_own_option_in_every_spelling(name):
    value, expected = EXAMPLES[name]
    flags = [f"--{name}", f"--{name.replace('-', '_')}"]
    forms = [[flag] for flag in flags] if value is None else [[flag, value] for flag in flags]
    forms += [[f"{flag}={value or 'true'}"] for flag in flags]
    defaults, *results = interpret_all([["m"]] + [["m", *form] for form in forms])
    assert results == [defaults | {name.removeprefix("no-").replace("-", "_"): expected}] * len(forms)


def test_every_honoured_flag_has_an_example():
    tested_below = {"rope-scaling", "rope-theta", "gpu", "language-model-only", "enable-auto-tool-choice"}
    tested_below |= {"structured-outputs-config", "guided-decoding-backend", "uvicorn-log-level"}
    tested_below |= {"disable-log-requests", "disable-uvicorn-access-log", "devices"}
    tested_below |= {"data-parallel-size-local", "data-parallel-backend"}
    tested_below |= {"config"}  # in test_config.py
    tested_below |= {"task", "runner", "convert", "pooler-config"}  # in tests/pooling
    assert {name.removeprefix("no-") for name in EXAMPLES} | tested_below == {f["name"] for f in honoured()}


def test_the_defaults_in_the_help_are_the_real_ones():
    stated = [f"'--{flag['name']}={flag['default']}'" for flag in honoured() if flag["default"]]
    assert len(stated) > 15
    assert changes(" ".join(stated)) == {}


def test_the_help_names_every_flag():
    names = [flag["name"] for flag in table()]
    assert len(set(names)) == len(names)
    for option, expected in [("--help", [flag["name"] for flag in honoured()]), ("--help=all", names)]:
        help_text = output_of(tenon("serve", option)).replace("[no-]", "")
        assert set(expected) <= set(re.findall(r"--([a-z0-9-]+)", help_text))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-tp 2", {"tensor_parallel_size": 2}),
        ("-pp 2", {"pipeline_parallel_size": 2}),
        ("-dpl 2 -dp 2", {"data_parallel_size": 2}),
        ("-dpb ray", {"distributed_executor_backend": "ray"}),
        ("--gpu T4", T4),
        ("--gpu mi100", {"device": "rocm", "device_memory": [gib("31.98")], "device_fp8": False}),
        (
            "--gpu A10G,l20",
            {"device": "cuda", "device_memory": [gib("21.98"), gib("44.52")], "device_fp8": False},
        ),
        ("--gpu t4 --device-memory 1G", T4 | {"device_memory": [1 << 30]}),
        ("--device rocm --device-memory 1G --gpu t4", T4),
        ("--gpu t4 --device cpu", T4 | {"device": "cpu"}),
        ("--gpu l4,t4", T4 | {"device_memory": [gib("22.03"), gib("14.58")]}),
        ("--gpu t4 --gpu l4", {"device": "cuda", "device_memory": [gib("22.03")]}),
        ("--devices cuda:1,cuda:0,cuda:1", {"device": "cuda", "devices": [1, 0, 1]}),
        ("--devices rocm:2 --device auto", {"device": "rocm", "devices": [2]}),
        ("--gpu t4 --devices cuda:0,cuda:0", T4 | {"devices": [0, 0]}),
        ("--devices cuda:0 --devices None --enforce-eager --no-enforce-eager", {}),
        ("--gpu t4 --gpu None", {}),
        ("--gpu-mem 0.5", {"gpu_memory_utilization": 0.5}),
        ("--device-memory-utilization 0.5", {"gpu_memory_utilization": 0.5}),
        ("--api-key a b -tp 2", {"api_key": ["a", "b"], "tensor_parallel_size": 2}),
        ("--api-key=-a", {"api_key": ["-a"]}),
        ("--api-key None", {"api_key": ["None"]}),
        ("--root-path / --uds None --tool-call-parser '' --guided-decoding-backend xgrammar", {}),
        (
            "--no-enable-auto-tool-choice --tool-call-parser none",
            {"enable_auto_tool_choice": False, "tool_call_parser": "none"},
        ),
        (
            """--structured-outputs-config '{"backend": "xgrammar", "reasoning_parser": "qwen3"}'""",
            {"reasoning_parser": "qwen3"},
        ),
        ("--structured-outputs-config.disable_any_whitespace true", {COMPACT: True}),
        ("--guided-decoding-backend xgrammar:disable-any-whitespace", {COMPACT: True}),
        ("--disable-log-requests", {"enable_log_requests": False}),
        ("--enable-log-requests --disable-uvicorn-access-log", {"enable_log_requests": False}),
        ("--uvicorn-log-level critical", {"log_level": "error"}),
        ("--log-level debug --uvicorn-log-level warning", {"log_level": "debug"}),
        ("-tp=2", {"tensor_parallel_size": 2}),
        ("--tensor-parallel 2", {"tensor_parallel_size": 2}),
        ("--tensor-parallel-size 4 -tp 2", {"tensor_parallel_size": 2}),
        ("--no-enable-prefix-caching --enable-prefix-caching", {}),
        ("--enable-prefix-caching=False", {"enable_prefix_caching": False}),
        ("--served-model-name a b --port 1", {"served_model_name": ["a", "b"], "port": 1}),
        ("--served-model-name a b --served-model-name c", {"served_model_name": ["c"]}),
        ("--max-model-len 8k", {"max_model_len": 8000}),
        ("--max-model-len 25.6k", {"max_model_len": 25600}),
        ("--max-model-len 1M", {"max_model_len": 1 << 20}),
        ("--max-model-len auto", {"max_model_len": -1}),
        ("--max-model-len -1", {"max_model_len": -1}),
        ("--max-model-len 5 --max-model-len None --revision None --tokenizer None", {}),
        ("--kv-cache-memory 1.5GiB", {"kv_cache_memory_bytes": 3 << 29}),
        ("--device cpu --dtype float16 --dtype auto", {"device": "cpu"}),
        ("--chat-template '-- {{ x }}'", {"chat_template": "-- {{ x }}"}),
        ("--allowed-media-domains a.example ::1", {"allowed_media_domains": ["a.example", "::1"]}),
        ("--allowed-local-media-path '' --mm-encoder-devices None --limit-mm-per-prompt None", {}),
        ("--hf-overrides.a_b.c 5 --hf_overrides.d=x.y", {"hf_overrides": {"a_b": {"c": 5}, "d": "x.y"}}),
        ("--hf-overrides.a 5 --hf-overrides.a.b null", {"hf_overrides": {"a": {"b": None}}}),
        ("--rope-theta 1e6", {"hf_overrides": {"rope_theta": 1e6}}),
        (
            """--rope-scaling '{"factor": 4}' --hf-overrides '{"rope_scaling": {"type": "x"}, "a": 1}'""",
            {"hf_overrides": {"rope_scaling": {"factor": 4}, "a": 1}},
        ),
    ],
)
def test_meanings(flags, expected):
    assert changes(flags) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("""@ ' {"image": 2, "audio": 0, "video": 0}'""", {"image": 2, "audio": 0, "video": 0}),
        ("""@ '{"image": {"count": 2, "width": 512}, "audio": {"length": 9}}'""", {"image": 2}),
        ("@ 'image=2, video=3'", {"image": 2, "video": 3}),
        ("@.image 2 @.audio.count=3", {"image": 2, "audio": 3}),
        ("""@ '{"image": 1, "audio": 3}' @.image 2""", {"image": 2, "audio": 3}),
        ("@.image 2 @ audio=3", {"audio": 3}),
        ("@ image=2 @ None @.audio 3", {"audio": 3}),
        ("--language-model-only @ image=2", {"image": 0, "video": 0, "audio": 0}),
    ],
)
def test_limits_in_each_of_vllms_forms(flags, expected):
    assert changes(flags.replace("@", "--limit-mm-per-prompt")) == {"limit_mm_per_prompt": expected}


def test_a_card_has_several_spellings():
    assert changes("--gpu 'RTX 4090'") == changes("--gpu rtx4090")


def test_the_model_comes_anywhere():
    lines = ["m --port 1", "--port 1 m", "--port 1 --model m", "--no-skip-tokenizer-init m --port=1"]
    assert [interpret(line) for line in lines] == [interpret("m") | {"port": 1}] * len(lines)
    assert "no model was given" in interpret("--served-model-name a m")


def test_a_chat_template_is_read_from_its_file(tmp_path):
    (tmp_path / "chat.jinja").write_text("from the file")
    assert changes(f"--chat-template {tmp_path}/chat.jinja") == {"chat_template": "from the file"}
    assert "is not a regular file" in interpret(f"m --chat-template {tmp_path}")
    longer_than_any_path = "{{ x }}" * 1000
    assert changes(f"--chat-template '{longer_than_any_path}'") == {"chat_template": longer_than_any_path}


def test_sizes_agree_with_exact_arithmetic():
    units = {"k": 1000, "K": 1024, "m": 10**6, "M": 2**20, "g": 10**9, "G": 2**30, "t": 10**12, "T": 2**40}
    units |= {"kB": 1000, "KB": 1000, "KiB": 1024, "GB": 10**9, "GiB": 2**30, "TiB": 2**40}
    rng = random.Random(0)
    cases = [
        (f"{rng.randrange(10**5)}.{rng.randrange(1000):03}", rng.choice(list(units))) for _ in range(300)
    ]
    results = interpret_all([["m", "--kv-cache-memory-bytes", number + unit] for number, unit in cases])
    assert [r["kv_cache_memory_bytes"] for r in results] == [int(Decimal(n) * units[u]) for n, u in cases]


def test_the_environment():
    assert changes("", VLLM_CPU_KVCACHE_SPACE="4") == {"cpu_cache_bytes": 4 << 30}
    assert changes("--kv-cache-memory-bytes 1K", VLLM_CPU_KVCACHE_SPACE="4") == {
        "kv_cache_memory_bytes": 1024
    }
    assert changes("--device cuda", VLLM_CPU_KVCACHE_SPACE="4") == {"device": "cuda"}
    assert changes("", VLLM_CPU_KVCACHE_SPACE="0") == {}
    assert interpret("m", VLLM_API_KEY="") == "VLLM_API_KEY: --api-key is empty"
    for wrong in ["lots", "-1", "1e30", "nan"]:
        assert "VLLM_CPU_KVCACHE_SPACE takes" in interpret("m", VLLM_CPU_KVCACHE_SPACE=wrong)
    assert interpret("m", VLLM_API_KEY="k")["api_key"] == ["k"]
    assert interpret("m --api-key a", VLLM_API_KEY="k")["api_key"] == ["a"]
    assert interpret("m", VLLM_LOGGING_LEVEL="DEBUG")["log_level"] == "debug"
    assert interpret("m --log-level error", VLLM_LOGGING_LEVEL="DEBUG")["log_level"] == "error"
    assert interpret("m", VLLM_LOGGING_LEVEL="loud").startswith("VLLM_LOGGING_LEVEL: --log-level takes")


@pytest.mark.parametrize(
    "flag",
    [
        *("--trust-remote-code", "--disable-custom-all-reduce", "--swap-space 4", "--skip-mm-profiling"),
        *("--disable-frontend-multiprocessing", "--num-scheduler-steps 8", "--worker-use-ray"),
        *("--async-scheduling", "--no-async-scheduling", "--enable-reasoning", "--trust-request-mm-kwargs"),
        *("--mm-processor-cache-gb 0", "--disable-mm-preprocessor-cache", "--no-enable-mm-embeds"),
        *("--calculate-kv-scales", "--speculative-model None", "--data-parallel-rank 0", "--nnodes 1"),
    ],
)
def test_a_flag_with_nothing_to_do_is_reported(flag):
    assert changes(flag) == {"without_effect": [flag]}


def test_short_forms_of_flags_with_nothing_to_do():
    for level in ["-O3", "-O=3", "-O 3"]:
        assert changes(level) == {"without_effect": ["--optimization-level 3"]}
    assert changes("-cc.mode 0") == {"without_effect": ['--compilation-config {"mode":0}']}


@pytest.mark.parametrize(
    "flags",
    [
        *("--api-key s3cret --port x", "--api-key=a s3cret", "--api-key a -s3cret", "--api-key -s3cret"),
        *(
            "--api-kye s3cret",
            "--api-kye=s3cret",
            "--api-keys3cret",
            "--api-key:s3cret",
            "--api-key.s3cret a",
        ),
        *("'--api-key s3cret'", "--api-key 's3cret\n'", "--api-key s3cret ''", "--hf-token s3cret --port x"),
        *("--port https://me:s3cret@host", "https://host/?token=s3cret", "--port http://me:a/s3cret@@host"),
        """--model-loader-extra-config '{"key": "s3cret"}'""",
    ],
)
def test_no_error_holds_a_secret(flags):
    message = interpret(f"m {flags}")
    assert isinstance(message, str) and "s3cret" not in message


def test_a_refused_value_can_be_overridden():
    assert changes("-dpn 2 --data-parallel-rank 0") == {"without_effect": ["--data-parallel-rank 0"]}


def test_quantization_by_its_other_names():
    assert changes("-q awq_marlin --kv-cache-dtype int8") == {"quantization": "awq", "kv_cache_dtype": "int8"}
    assert changes("-q awq --quantization None") == {}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-sc.method ngram -sc.num_speculative_tokens 3", {"tokens": 3, "lookup": [2, 4]}),
        ("-sc.model [ngram] -sc.prompt_lookup_min 6", {"tokens": 5, "lookup": [6, 6]}),
        ("-sc.method ngram -sc.prompt_lookup_max 1 -sc.model null", {"tokens": 5, "lookup": [1, 1]}),
        (
            """-sc '{"model": "a/b", "draft_tensor_parallel_size": 1}' -sc.revision 12"""
            " -sc.quantization int8 --speculative_config.disable_by_batch_size=8",
            {"tokens": 5, "disable_by_batch_size": 8, "draft": ["a/b", "12", "int8"]},
        ),
        ("-sc.method qwen3_next_mtp", {"tokens": 5, "head": "mtp", "draft": ["", "main", "none"]}),
        ("-sc.model a/EAGLE3-b", {"tokens": 5, "head": "eagle3", "draft": ["a/EAGLE3-b", "main", "none"]}),
        ("-sc {}", None),
        ("-sc.method eagle -sc None", None),
    ],
)
def test_speculation(flags, expected):
    assert interpret(f"m {flags}")["speculative_config"] == expected


def test_refused_flags_give_a_reason():
    refused = [flag for flag in table() if flag["refused"] and not (flag["switch"] and flag["harmless"])]
    lines = [["m", f"--{flag['name']}"] + ([] if flag["switch"] else ["s3cret"]) for flag in refused]
    messages = dict(zip((flag["name"] for flag in refused), interpret_all(lines), strict=True))
    for name, message in messages.items():
        assert re.fullmatch(rf"--{name}( s3cret)? is not supported: .{{20,}}", message)
    assert {"quantization-config", "speculative-model", "enable-lora-bias", "middleware"} < set(messages)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--max-modle-len 5", "unknown flag --max-modle-len; did you mean --max-model-len?"),
        ("--tensor_paralel_size=2", "did you mean --tensor-parallel-size?"),
        ("--prot 1", "did you mean --port?"),
        ("-port 1", "did you mean --port?"),
        ("--frobnicate", "unknown flag --frobnicate; `tenon serve --help`"),
        ("--no-port", "unknown flag --no-port"),
        ("--", "unknown flag --"),
        ("--max-num 5", "ambiguous: it begins --max-num-seqs, --max-num-batched-tokens"),
        ("--port.number 5", "--port.number: give --port one value instead of a key after a dot"),
        ("--enforce-eager.a 5", "instead of a key after a dot"),
        ("--hf-overrides.a..b 5", "--hf-overrides.a..b has an empty key"),
        (f"--hf-overrides{'.a' * 5000} 5", "has too many keys"),
        ("--hf-overrides [] --hf-overrides.a 5", "--hf-overrides takes a JSON object"),
        ("--limit-mm-per-prompt 2", "--limit-mm-per-prompt takes limits for image, video and audio, such as"),
        ("--limit-mm-per-prompt.images 2", "--limit-mm-per-prompt takes limits for image, video and audio"),
        ("--limit-mm-per-prompt image", "--limit-mm-per-prompt.image takes a whole number"),
        ("--limit-mm-per-prompt.image -1", "--limit-mm-per-prompt.image takes a whole number from 0"),
        ("--limit-mm-per-prompt.image.count 1.5", "--limit-mm-per-prompt.image.count takes a whole number"),
        ("--limit-mm-per-prompt.image.cuont 1", "--limit-mm-per-prompt.image takes a count"),
        ("--limit-mm-per-prompt {image:1}", "--limit-mm-per-prompt is not valid JSON"),
        ("--mm-encoder-tp-mode both", "takes weights or data"),
        ("--mm-encoder-devices cuda", "takes a list of cpu, cuda:N or rocm:N, not 'cuda'"),
        ("--mm-encoder-devices cpu,", "takes a list of cpu"),
        ("--mm-encoder-devices cuda:-1", "--mm-encoder-devices cuda:N takes a whole number from 0"),
        ("--allowed-local-media-path absent", "takes a folder that exists"),
        ("--media-fetch-timeout 0", "--media-fetch-timeout takes a whole number from 1"),
        ("other", "unexpected argument 'other'"),
        ("--enforce-eager true", "unexpected argument 'true'"),
        ("--port", "--port needs a value"),
        ("--served-model-name --port 1", "--served-model-name needs a value"),
        ("--served-model-name a ''", "--served-model-name is empty"),
        ("--port 65536", "--port takes a whole number from 0 to 65535, not '65536'"),
        ("--port=", "--port takes"),
        ("--threads 2x", "--threads takes"),
        ("--block-size 4294967312", "--block-size takes"),
        ("--seed -1", "--seed takes"),
        ("--max-model-len 1.5", "--max-model-len takes"),
        ("--max-model-len 4G", "--max-model-len takes"),
        ("--max-model-len 8KiB", "--max-model-len takes"),
        ("--max-model-len -2", "--max-model-len takes"),
        ("--kv-cache-memory-bytes 99999999T", "takes a size in bytes"),
        ("--kv-cache-memory-bytes 1.2.3G", "takes a size in bytes"),
        ("--max-body-bytes 0", "above zero"),
        ("--gpu-memory-utilization nan", "takes a number"),
        ("--enable-prefix-caching=maybe", "takes true or false"),
        ("--kv-cache-dtype fp8_e5m2", "--kv-cache-dtype takes auto, bfloat16"),
        ("-q bitsandbytes", "--quantization takes int8, int4, fp8, awq"),
        ("--device tpu", "--device takes auto, cpu, cuda or rocm, not 'tpu'"),
        ("--devices 0,1", "--devices takes a list of cuda:N or rocm:N, not '0'"),
        ("--devices cuda:0,cpu", "--devices takes a list of cuda:N or rocm:N, not 'cpu'"),
        ("--devices cuda:", "--devices takes a list of cuda:N or rocm:N"),
        ("--devices cuda:-1", "--devices cuda:N takes a whole number from 0"),
        ("--devices cuda:0,rocm:1", "--devices takes cards of one maker"),
        ("--devices cuda:0 --device cpu", "--devices names cuda:0, and --device or --gpu another kind"),
        ("--device-ids 0,1", "Tenon names GPUs with --devices"),
        ("--device-memory 24", "--device-memory takes sizes of at least 1MiB, such as 24GiB, not '24'"),
        ("--device-memory 1G,", "--device-memory takes a size in bytes"),
        ("--gpu t4,,t4", "--gpu takes one of t4, "),
        ("--gpu t4,mi100", "--gpu takes cards of one maker"),
        ("--host-pool-bytes 0", "above zero"),
        ("--load-format gguf", "--load-format takes"),
        ("--hf-overrides {", "--hf-overrides is not valid JSON"),
        ("--rope-scaling []", "--rope-scaling takes a JSON object"),
        ("--rope-theta 0", "--rope-theta takes a positive number"),
        ("--chat-template absent.jinja", "a file that exists or a Jinja template"),
        ("-dpn 2", "--data-parallel-rank 2 is not supported"),
        ("-sc.method eagle", "--speculative-config.method takes ngram, draft_model, mtp or eagle3, not"),
        ("-sc.num_speculative_tokens 3", 'needs a draft "model", or the "method" ngram'),
        ("-sc.model d -sc.num_speculative_tokens 0", "num_speculative_tokens takes a whole number from 1"),
        ("-sc.model d -sc.prompt_lookup_max 3", "prompt_lookup_max applies only to the method ngram"),
        ("-sc.model d -sc.method ngram", "config.model applies only to the methods draft_model and eagle3"),
        ("-sc.model d -sc.draft_tensor_parallel_size 2", "size is not supported: a draft model runs on one"),
        ("-sc.method eagle3", 'needs a draft "model"'),
        ("-sc.method mtp -sc.model d", "config.model applies only to the methods draft_model and eagle3"),
        ("-sc.modle d", "--speculative-config.modle is not supported: the keys are method,"),
        ("--num-speculative-tokens 3", "the keys of --speculative-config"),
        ("--no-trust-request-mm-kwargs", "--no-trust-request-mm-kwargs is not supported"),
        ("--api-key ''", "--api-key is empty"),
        ("'--port 1'", "--port and its value are one argument"),
        ("--tool-call-parser hermez", "hermes, llama3_json"),
        ("--reasoning-parser x", "deepseek_r1"),
        ("--guided-decoding-backend outlines", "takes auto, xgrammar"),
        ("--structured-outputs-config.backend guidance", "--structured-outputs-config.backend takes auto"),
        ("--structured-outputs-config.enable_in_reasoning true", "takes only false"),
        ("--structured-outputs-config.bakend auto", "the keys are backend,"),
        ("--allowed-origins [*]", "--allowed-origins takes a JSON list of strings"),
        ("--allowed-origins [1]", "--allowed-origins takes a JSON list of strings"),
        ("--root-path http://host/a", "takes a path such as"),
        ("--ssl-cert-reqs 3", "from 0 to 2"),
        ("--stall-timeout 0", "above 0"),
        ("--distributed-timeout 0", "from 1"),
    ],
    ids=lambda text: text[:60],
)
def test_mistakes(flags, expected):
    message = interpret(f"m {flags}")
    assert isinstance(message, str) and expected in message


def test_any_arguments_give_options_or_one_line():
    rng = random.Random(0)
    flags = [f"--{flag['name']}" for flag in honoured()]
    values = [
        "",
        "-",
        "--",
        "=",
        ".",
        "-1",
        "1",
        "8k",
        "None",
        "auto",
        "{}",
        "é" * 99,
        "a\nb",
        "-tp",
        "--no-",
    ]

    def word():
        flag, value = rng.choice(flags), rng.choice(values)
        return rng.choice(
            [flag, value, f"{flag}={value}", f"{flag}={value}", flag[: rng.randrange(9)] + value]
        )

    results = interpret_all([["m"] + [word() for _ in range(rng.randrange(4))] for _ in range(2000)])
    errors = [result for result in results if isinstance(result, str)]
    assert 0 < len(errors) < len(results) == 2000
    assert not [error for error in errors if "\n" in error]
