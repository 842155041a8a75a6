"""The start-up check: whichever kernels it picks give the same bits, and it drops those that are wrong."""

import functools

import pytest
from support import gpu_cards
from support import media_oracle as oracle
from support.command import failure_of
from support.gpu_cards import TUNING_FLAG

SAMPLING = {"temperature": 0.9, "seed": 11}
# The emulation's times are random, so each seed makes other choices.
TUNED = [TUNING_FLAG, 3600, "--max-num-batched-tokens", 130]
SMALL_STEPS = [TUNING_FLAG, 3600, "--max-num-batched-tokens", 40]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def hopper(**variables):
    return gpu_cards.Bank(gpu_cards.emulated(90).where(**variables))


def answers_and_reports(subject, bank, *flags, **ranks):
    with subject.serve(bank, *flags, **ranks) as server:
        answers = oracle.ask_in_one_batch(server, subject.turns, **SAMPLING)
        return answers, server.get("/plan")["kernels"], server.log


def kernels_in(reports, work=""):
    return [choice["kernel"] for report in reports for choice in report["choices"] if work in choice["work"]]


@pytest.fixture(scope="module")
def portable(bank, subject_of):
    """Gives a family's answers on the portable kernels."""
    return functools.cache(lambda family: answers_and_reports(subject_of(family), bank, TUNING_FLAG, 0)[0])


@pytest.mark.parametrize("family", ["llama", slow("llava"), slow("ultravox")])
def test_the_cards_choices_keep_the_bits(bank, subject_of, portable, family):
    answers, (report,), log = answers_and_reports(subject_of(family), bank, *TUNED)
    assert answers == portable(family)
    assert report["complete"] and not report["dropped"] and report["choices"]
    assert all(choice["work"] in log and choice["kernel"] in log for choice in report["choices"])


@pytest.mark.parametrize(
    ("family", "ranks"),
    [
        ("llama", 1),
        ("llava", 3),
        ("ultravox", 1),
        ("gpt-oss", 1),
        *(slow(family, 2) for family in ["mixtral", "gemma2", "gemma4-moe", "gemma3-images"]),
        *(slow(*case) for case in [("llama", 3), ("llava", 1), ("ultravox", 3)]),
        *(slow(family, ranks) for family in ["mllama", "phi3-small", "mistral", "gpt2"] for ranks in (1, 3)),
    ],
)
def test_emulated_hoppers_choices_keep_the_bits(emulated, subject_of, portable, family, ranks):
    bank = hopper(TENON_EMULATED_SEED=ranks)
    answers, reports, _ = answers_and_reports(subject_of(family), bank, *TUNED, tp=ranks)
    assert answers == portable(family)
    assert [(r["gpu"], r["early_launches"], r["dropped"]) for r in reports] == [
        (n, True, []) for n in range(ranks)
    ]
    assert {kernel.split()[0] for kernel in kernels_in(reports)} == {"mma", "wgmma"}


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ({"TENON_EMULATED_WRONG_WGMMA": 16}, "gave wrong bits"),
        ({"TENON_EMULATED_LOST_COPIES": 32}, "gave up waiting"),
    ],
    ids=["wrong", "hanging"],
)
def test_an_emulated_bad_kernel_is_dropped(emulated, subject_of, portable, fault, finding):
    (rows,) = fault.values()
    answers, (report,), log = answers_and_reports(subject_of("llama"), hopper(**fault), *SMALL_STEPS)
    assert answers == portable("llama")
    assert report["dropped"] and all(line.startswith(f"wgmma {rows}x") for line in report["dropped"])
    assert all(finding in line and f"warning GPU 0 does without {line}" in log for line in report["dropped"])
    chosen = kernels_in([report])
    assert any("wgmma" in kernel for kernel in chosen) and not any(
        f"wgmma {rows}x" in kernel for kernel in chosen
    )


def test_emulated_tuning_that_runs_out_of_time_keeps_the_bits(emulated, subject_of, portable):
    answers, (report,), log = answers_and_reports(subject_of("llama"), hopper(), TUNING_FLAG, 0.2)
    assert answers == portable("llama")
    assert not report["complete"] and f"until {TUNING_FLAG} ran out" in log


def test_emulated_fp8_inputs_never_fall_back_to_other_arithmetic(emulated, subject_of):
    subject, flags = subject_of("llama"), ["--quantization", "fp8"]
    expected, _, _ = answers_and_reports(subject, hopper(), *flags)
    # The kernel that would have run without tuning.
    answers, (report,), _ = answers_and_reports(subject, hopper(TENON_EMULATED_WRONG_WGMMA=64), *flags)
    assert answers == expected and report["dropped"]

    all_wrong = hopper(TENON_EMULATED_WRONG_WGMMA="8,16,32,64,128,192")
    refusal = failure_of(all_wrong.cards.run("serve", subject.folder, *flags, "--port", 0), status=2)
    assert "no kernel with FP8 inputs is right" in refusal and "--no-device-fp8" in refusal
    assert answers_and_reports(subject, all_wrong, *flags, "--no-device-fp8")[0] != expected


def test_a_spread_sampler_draws_the_same_tokens(bank, tmp_path):
    model = gpu_cards.dummy_llama(tmp_path, vocab_size=9000, num_hidden_layers=1)

    def draws(*flags):
        with bank.serve(*model, "--max-num-batched-tokens", 8, *flags) as server:
            reply = server.complete(
                [1, 2], n=3, max_tokens=4, top_p=0.8, seed=1, logprobs=2, return_token_ids=True
            )
            return reply["choices"], server.get("/plan")["kernels"]

    choices, reports = draws(TUNING_FLAG, 3600)
    assert kernels_in(reports, "sampler") and not reports[0]["dropped"]
    assert choices == draws(TUNING_FLAG, 0)[0]
