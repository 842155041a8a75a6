"""What Tenon makes of the cards that it finds, on emulated machines. The weights are dummies."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.command import failure_of, output_of
from support.gpu_cards import Cards, dummy_llama
from support.paths import BUILD, ROOT, TENON
from support.server import TIMEOUT, environment_with

MIB, GIB = 2**20, 2**30
PLUGIN = "libtenon_cuda.so"
PROMPT = list(range(1, 21))
# Nothing is downloaded, and a test that got as far as asking for this would fail in another way.
ON_THE_HUB = "nobody/nothing"


@pytest.fixture
def ampere(emulated):
    return emulated(80).where(HF_HUB_OFFLINE=1, TENON_EMULATED_MEMORY=4 * GIB)


@pytest.fixture
def turing(emulated):
    return emulated(75)


@pytest.fixture
def model(tmp_path):
    return dummy_llama(tmp_path)


def plan(cards, *arguments):
    return json.loads(output_of(cards.run("plan", *arguments, "--json")))


def refusal(cards, *arguments):
    return failure_of(cards.run("serve", *arguments, "--port", 0), status=2)


def generate(server):
    reply = server.complete(PROMPT, max_tokens=6, ignore_eos=True, seed=1, logprobs=2, return_token_ids=True)
    assert reply["usage"]["completion_tokens"] == 6
    return reply["choices"][0]


def run(cards, *arguments):
    """The choice for PROMPT, the ranks' devices as the log shows them, and the log on one line."""
    with cards.serve(*arguments) as server:
        choice = generate(server)
    log = " ".join(re.sub(r"^\S+ \S+ info ", "", server.log, flags=re.MULTILINE).split())
    return choice, re.findall(r"rank \d+ (cpu|cuda:\d+)", log), log


def events(log_file, name):
    """The numbers on each line of the emulation's log that begins with `name`."""
    lines = [line.split() for line in log_file.read_text().splitlines()]
    return [[int(word) for word in words[1:] if word.isdigit()] for words in lines if words[0] == name]


class TestChoosing:
    def test_auto_takes_the_gpus(self, ampere, model):
        _, devices, log = run(ampere, *model, "-tp", 2)
        assert devices == ["cuda:0", "cuda:1"] and "sm_80" in log
        ranks = plan(ampere, *model, "-tp", 2)["ranks"]
        assert [(r["device"], r["budget_bytes"]) for r in ranks] == [(d, int(0.9 * 4 * GIB)) for d in devices]

    @pytest.mark.parametrize(
        "machine",
        [{"CUDA_VISIBLE_DEVICES": ""}, {"TENON_EMULATED_DEVICES": 0}, {"TENON_EMULATED_DRIVER": "missing"}],
        ids=["hidden", "no-card", "no-driver"],
    )
    def test_without_one_auto_is_the_cpu_and_cuda_is_refused(self, ampere, model, machine):
        if "CUDA_VISIBLE_DEVICES" not in machine and list(Path("/dev").glob("nvidia[0-9]*")):
            pytest.skip("this machine has a card, so Tenon takes the emulation's silence for a fault")
        cards = ampere.where(**machine)
        _, devices, log = run(cards, *model)
        assert devices == ["cpu"] and "GPUs: none" in log
        assert "no driver, or no visible device" in refusal(cards, ON_THE_HUB, "--device", "cuda")
        assert plan(cards, *model, "--gpu", "l4")["ranks"][0]["device"] == "cuda:0"

    @pytest.mark.parametrize("driver", ["old", "broken"])
    def test_an_unusable_gpu_is_an_error_that_the_cpu_gets_round(self, ampere, model, driver):
        cards = ampere.where(TENON_EMULATED_DRIVER=driver)
        assert re.search("cannot be used: .*driver.*--device cpu", refusal(cards, ON_THE_HUB))
        assert run(cards, *model, "--device", "cpu")[1] == ["cpu"]
        assert cards.listed()[0].startswith("unusable: ")

    def test_a_damaged_plug_in_is_named(self, ampere, model, tmp_path):
        (tmp_path / PLUGIN).write_bytes(b"not a library")
        cards = Cards(shutil.copy(TENON, tmp_path), ampere.variables)
        assert re.search(f"{PLUGIN} cannot be loaded.*--device cpu", refusal(cards, ON_THE_HUB))
        assert run(cards, *model, "--device", "cpu")[1] == ["cpu"]
        assert PLUGIN in cards.listed()[0]

    def test_visible_devices_are_counted_from_0(self, ampere, model, tmp_path):
        sizes = f"{4 * GIB},{2 * GIB},{3 * GIB}"
        cards = ampere.where(CUDA_VISIBLE_DEVICES="2,1", TENON_EMULATED_MEMORY=sizes)
        assert [(line[:6], line[-8:]) for line in cards.listed()] == [
            ("cuda:0", "3.00 GiB"),
            ("cuda:1", "2.00 GiB"),
        ]
        assert run(cards.where(TENON_EMULATED_LOG=tmp_path / "log"), *model, "--devices", "cuda:1")[1] == [
            "cuda:1"
        ]
        assert {device for device, _ in events(tmp_path / "log", "allocate")} == {1}

    def test_more_ranks_than_cards(self, ampere, model):
        cards = ampere.where(TENON_EMULATED_DEVICES=1)
        assert re.search("only 1 is visible.*--devices", refusal(cards, ON_THE_HUB, "-tp", 2))
        assert "need GPU 1" in refusal(cards, ON_THE_HUB, "--devices", "cuda:1")
        assert "need GPU 1" in refusal(cards, ON_THE_HUB, "--mm-encoder-devices", "cuda:1")
        assert "--devices" in refusal(cards, *model, "-tp", 3, "--devices", "cuda:0,cuda:0")
        choice, devices, _ = run(cards, *model, "-tp", 2, "--devices", "cuda:0,cuda:0")
        assert (choice, devices) == (run(cards, *model)[0], ["cuda:0"] * 2)
        assert len(plan(cards, *model, "-tp", 2)["ranks"]) == 2

    def test_another_makers_card_is_not_taken(self, ampere):
        assert "rocm" in refusal(ampere, ON_THE_HUB, "--device", "rocm")

    def test_the_cpus_cache_variable_does_not_size_a_gpus(self, ampere, model):
        cards = ampere.where(VLLM_CPU_KVCACHE_SPACE=0.125)
        assert plan(cards, *model) == plan(ampere, *model)
        assert plan(cards, *model, "--device", "cpu")["ranks"][0]["kv_cache_bytes"] == pytest.approx(
            GIB / 8, rel=1e-3
        )


class TestTypes:
    def test_without_bfloat16_auto_takes_float16_and_says_so(self, turing, ampere, model):
        report = plan(turing, *model)
        (note,) = set(report["notes"]) - set(plan(ampere, *model)["notes"])
        assert report["dtype"] == "float16" and "bfloat16" in note and " float16" in note
        assert note in run(turing, *model)[2]
        assert note in plan(ampere, *model, "--gpu", "t4")["notes"]

    def test_fp8_inputs_follow_the_class_of_the_card(self, emulated, ampere, model):
        def rounds(cards, *flags):
            report = plan(cards, *model, *flags)
            assert report["fp8_inputs"] == any("--no-device-fp8" in note for note in report["notes"])
            return report["fp8_inputs"]

        ada = emulated(90).where(TENON_EMULATED_CAPABILITY=89)
        assert rounds(ada, "-q", "fp8") and rounds(ampere, "-q", "fp8", "--gpu", "l4")
        assert not rounds(ampere, "-q", "fp8") and not rounds(ada, "-q", "int8")
        assert not rounds(ada, "-q", "fp8", "--no-device-fp8") and not rounds(
            ada, "-q", "fp8", "--device", "cpu"
        )

    def test_without_bfloat16_asking_for_it_is_refused(self, turing, model):
        assert "--dtype float16" in refusal(turing, *model, "--dtype", "bfloat16")

    def test_a_float32_checkpoint_is_narrowed_unless_float32_is_asked_for(self, ampere, model):
        wide = [*model, "--hf-overrides.torch_dtype", "float32"]
        report = plan(ampere, *wide)
        assert report["dtype"] in ("float16", "bfloat16") and any("float32" in n for n in report["notes"])
        assert run(ampere, *wide)[1] == ["cuda:0"]

    @pytest.mark.parametrize("flags", [["--dtype", "float32"], ["--kv-cache-dtype", "float16"]], ids=" ".join)
    def test_types_that_a_gpu_lacks_are_refused_with_advice_that_works(self, ampere, model, flags):
        advice = re.search(r"It fits with: (.*?) \(", refusal(ampere, *model, *flags))[1]
        assert run(ampere, *model, *flags, *advice.split())[1] == ["cuda:0"]


class TestMemory:
    @pytest.mark.parametrize("devices", [[0], [0, 1, 2], [1, 1], [2, 0, 2]], ids=str)
    def test_each_card_has_one_allocation_which_is_the_plan(self, ampere, model, tmp_path, devices):
        flags = [*model, "-tp", len(devices), "--devices", ",".join(f"cuda:{n}" for n in devices)]
        planned, totals = dict.fromkeys(devices, 0), dict.fromkeys(devices, 0)
        for device, rank in zip(devices, plan(ampere, *flags)["ranks"], strict=True):
            planned[device] += rank["total_bytes"] - rank["reserve_bytes"]
            totals[device] += rank["total_bytes"]
        assert max(totals.values()) <= 0.9 * 4 * GIB
        log = tmp_path / "log"
        with ampere.where(TENON_EMULATED_LOG=log).serve(*flags) as server:
            at_start = [events(log, name) for name in ("allocate", "allocate_pinned")]
            # The start-up check's tiny model has come and gone.
            held = Counter(map(tuple, at_start[0])) - Counter(map(tuple, events(log, "release")))
            assert sorted(held.elements()) == sorted(planned.items())
            generate(server)
            assert [events(log, name) for name in ("allocate", "allocate_pinned")] == at_start
        assert sorted(events(log, "release")) == sorted(events(log, "allocate"))

    def test_memory_that_another_process_holds(self, ampere, model):
        cards = ampere.where(TENON_EMULATED_HELD=f"0,{GIB + 500 * MIB}")
        message = refusal(cards, *model, "-tp", 2)
        assert "GPU 1" in message and "other processes" in message
        advice = re.search(r"--gpu-memory-utilization 0\.\d+", message)[0]
        assert run(cards, *model, "-tp", 2, *advice.split())[1] == ["cuda:0", "cuda:1"]
        assert run(cards, *model)[1] == ["cuda:0"]
        sized = refusal(cards, *model, "-tp", 2, "--kv-cache-memory-bytes", "2.7GiB")
        assert sized.endswith("ask for a smaller KV cache")

    def test_a_card_that_is_smaller_than_the_flags_say(self, ampere, model):
        assert "leave out --gpu" in refusal(ampere, *model, "--gpu", "h100")


class TestRunning:
    def test_graphs_are_captured_at_start_up_unless_eager(self, ampere, model, tmp_path):
        with ampere.where(TENON_EMULATED_LOG=tmp_path / "graphs").serve(*model) as server:
            captured, replayed = (events(tmp_path / "graphs", name) for name in ("capture", "graph_launch"))
            choice = generate(server)
        assert captured and events(tmp_path / "graphs", "capture") == captured
        assert len(events(tmp_path / "graphs", "graph_launch")) >= len(replayed) + 5
        assert (
            run(ampere.where(TENON_EMULATED_LOG=tmp_path / "eager"), *model, "--enforce-eager")[0] == choice
        )
        assert not events(tmp_path / "eager", "capture")

    @pytest.mark.parametrize(
        ("capability", "flags"), [(75, ""), (80, "-q int4"), (90, "-q fp8")], ids=["16-bit", "int4", "fp8"]
    )
    def test_a_layer_decodes_in_7_launches(self, emulated, tmp_path, capability, flags):
        def launches(layers, tokens):
            log = tmp_path / f"{layers}-{tokens}"
            model = dummy_llama(tmp_path, num_hidden_layers=layers)
            cards = emulated(capability).where(TENON_EMULATED_LOG=log)
            with cards.serve(*model, *flags.split(), "--enforce-eager") as server:
                server.complete(PROMPT, max_tokens=tokens, ignore_eos=True)
            return len(events(log, "launch"))

        in_a_step = [launches(layers, 3) - launches(layers, 2) for layers in (1, 2)]
        assert in_a_step[1] - in_a_step[0] == 7

    @pytest.mark.parametrize(
        "machine",
        [
            {"TENON_EMULATED_PEER_ACCESS": 0},
            {"TENON_EMULATED_SEED": 2},
            {"TENON_EMULATED_MULTIPROCESSORS": "132"},
        ],
        ids=["no-peer-access", "another-order", "a-larger-card"],
    )
    def test_the_machine_changes_no_bit(self, ampere, model, machine):
        expected = run(ampere, *model)[0]
        for ranks in (["-tp", 3], ["-pp", 2]):
            assert run(ampere.where(**machine), *model, *ranks)[0] == expected

    def test_a_fault_fails_the_request_and_the_health_check(self, ampere, model):
        with ampere.where(TENON_EMULATED_FAULT_AFTER=2000).serve(*model) as server:
            with pytest.raises(AssertionError, match=r"^50\d"):
                server.complete([1], max_tokens=250, ignore_eos=True)
            with pytest.raises(AssertionError, match=r"^503"):
                server.get("/health")
            assert server.stop() == 1
        assert "illegal memory access" in server.log

    def test_python_passes_the_flags_and_logs_the_notes(self, turing, model, tmp_path):
        package = shutil.copytree(BUILD / "python", tmp_path / "python")
        shutil.copy(turing.program.parent / PLUGIN, package / "tenon")
        script = f"""
import tenon
with tenon.LLM({str(model[0])!r}, load_format="dummy", skip_tokenizer_init=True, max_num_seqs=4,
               tensor_parallel_size=2, devices=["cuda:2", "cuda:1"], enforce_eager=True,
               kernel_tuning_seconds=0) as llm:
    params = tenon.SamplingParams(max_tokens=6, ignore_eos=True, seed=1)
    print(list(llm.generate({{"prompt_token_ids": {PROMPT}}}, params)[0].outputs[0].token_ids))
"""
        variables = turing.variables | {"PYTHONPATH": package, "TENON_EMULATED_LOG": tmp_path / "log"}
        result = subprocess.run(
            [sys.executable, "-c", script],
            env=environment_with(variables),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )
        assert json.loads(output_of(result)) == run(turing, *model)[0]["token_ids"]
        assert all(note in result.stderr for note in plan(turing, *model)["notes"] if "bfloat16" in note)
        assert "bfloat16" in result.stderr
        assert {device for device, _ in events(tmp_path / "log", "allocate")} == {1, 2}
        assert not events(tmp_path / "log", "capture")


class TestTheRealPlugIn:
    def test_without_a_driver_it_leaves_the_cpu(self, ampere, model):
        if not (BUILD / PLUGIN).exists():
            pytest.skip("it was not built, since there is no nvcc")
        if os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg"):
            pytest.skip("this machine has a driver")
        cards = Cards(TENON, ampere.variables)
        assert run(cards, *model)[1] == ["cpu"]
        assert "no driver" in refusal(cards, *model, "--device", "cuda")

    def test_the_emulation_is_neither_beside_the_programs_nor_installed(self, ampere):
        mark = b"TENON_EMULATED"
        assert mark in (ampere.program.parent / PLUGIN).read_bytes()
        shipped = [
            TENON,
            *BUILD.glob("*.so"),
            *BUILD.glob("python/tenon/*.so"),
            *BUILD.glob("python/tenon/bin/*"),
        ]
        assert not [file for file in shipped if mark in file.read_bytes()]
        rules = [ROOT / "CMakeLists.txt", *ROOT.glob("cmake/*.cmake")]
        rules += [file for top in ("src", "python", "tests") for file in (ROOT / top).rglob("CMakeLists.txt")]
        installing = [file for file in rules if "install(" in file.read_text()]
        assert installing
        for file in installing:
            assert ROOT / "tests" not in file.parents and "tenon_emulat" not in file.read_text()
